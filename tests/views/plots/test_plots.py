import numpy as np
import plotly.io as pio
import pytest

from profviz.views.palette import FASTER_COLOUR, KIND_COLOURS, PHASE_COLOURS, SLOWER_COLOUR
from tests.builders import build, span
from tests.views.gpu_trace import HOSTILE


def test_the_bars_of_a_step_stack_to_its_duration_in_the_explorers_colours(example):
    figure = example.plot.steps()
    assert sum(bar.y for bar in figure.data) == pytest.approx(example.steps()["dur_ns"] / 1e6)
    assert all(bar.marker.color == PHASE_COLOURS[bar.name][0] for bar in figure.data)


def test_the_rankings_start_with_the_costliest(example):
    assert example.plot.ops(top=3).layout.yaxis.ticktext[0] == example.ops().index[0]
    assert example.plot.modules().layout.yaxis.ticktext[0] == "Block_1.MLP_1"


def test_the_links_chart_points_at_the_costly_backward(example):
    assert example.plot.links().layout.annotations[0].text == "SelectBackward0 in MLP_1"


@pytest.mark.parametrize("chart", ["steps", "modules", "links"])
def test_a_chart_with_nothing_to_draw_says_why(chart):
    figure = getattr(build("aten::mm 0 10").plot, chart)()
    assert figure.layout.annotations[0].text.startswith("The trace has no")


def test_names_are_not_read_as_markup():
    assert "<img" not in str(build([span(HOSTILE, 0, 10)]).plot.ops().to_dict())


def test_a_template_that_the_user_chose_is_kept(example, monkeypatch):
    assert example.plot.steps().layout.template.layout.paper_bgcolor == "white"
    monkeypatch.setattr(pio.templates, "default", "plotly_dark")
    assert example.plot.steps().layout.template.layout.paper_bgcolor != "white"


def test_white_labels_can_be_read_on_the_dark_themes_bars():
    for _, colour in [*PHASE_COLOURS.values(), *KIND_COLOURS.values(), SLOWER_COLOUR, FASTER_COLOUR]:
        linear = ((np.array(list(bytes.fromhex(colour[1:]))) / 255 + 0.055) / 1.055) ** 2.4
        assert 1.05 / (linear @ [0.2126, 0.7152, 0.0722] + 0.05) >= 4.5, colour
