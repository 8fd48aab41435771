"""`pv.compare`, and what a diff has in common with it."""

import pickle
from dataclasses import replace

import pytest
import torch

import profviz as pv
from tests.builders import build, launch, launched, span
from tests.queries.compare.runs import run
from tests.views.report.test_report import everything_in


def batch(size, *, fixed=100, card=None, ranks=1, op="aten::mm"):
    """A step takes `fixed` microseconds, and 10 for each item."""
    events, length = [], fixed + 10 * size
    for step in range(3):
        at = step * length
        events += [
            span(f"ProfilerStep#{step}", at, length, "user_annotation", items=size),
            span("aten::add", at, fixed),
        ]
        events += [span(op, at + fixed, 10 * size, dims=[[size, 4], [4, 4]])]
        events += [launch(at + fixed + 2, 99, "cudaStreamSynchronize", dur=9 * size)] if card else []
        events += (
            launched("gemm", at=at + fixed, runs=(at + fixed + 1, 9 * size), correlation=step) if card else []
        )
    return build(events, deviceProperties=[{"name": card}], distributedInfo={"world_size": ranks})


def sweep():
    return pv.compare({size: batch(size) for size in (4, 16, 64, 256, 1024)})


def test_a_sweep_has_a_row_and_a_column_for_each_run_and_says_where_scaling_stops():
    lineup = sweep()
    runs = lineup.runs()

    assert runs["wall_ns"].to_dict() == {
        str(size): 1000 * (100 + 10 * size) for size in (4, 16, 64, 256, 1024)
    }
    assert runs.loc["16", "items_per_s"] == pytest.approx(16 / 260e-6)
    assert (
        runs.filter(regex="_ns$").drop(columns=["wall_ns", "unprofiled_ns"]).sum(axis=1).tolist()
        == runs["wall_ns"].tolist()
    )
    for by in ("op", "phase", "category", "module", "module_group", "kernel", "shapes", "path"):
        assert lineup.table(by).sum().to_dict() == runs["wall_ns"].to_dict(), by
    assert lineup.table("op", "calls").loc["aten::mm"].tolist() == [1] * 5
    assert lineup.summary().splitlines() == [
        "The shortest step is that of 4, with 140 µs. The longest is that of 1024, with 10.3 ms.",
        "The highest throughput is that of 1024, with 99,033 items a second. 256 is within 5% of that. "
        "The lowest is that of 4, with 28,571 items a second.",
        "Scaling stops at 256: 1024 has 4 times the items in a step, and 2.9% more throughput.",
    ]


def test_scaling_over_ranks_is_told_from_the_throughput_of_one():
    runs = {
        f"{ranks} GPUs": batch(10, fixed=fixed, ranks=ranks)
        for ranks, fixed in ((1, 100), (4, 110), (16, 300))
    }

    assert "Scaling stops at 4 GPUs: a rank of 16 GPUs has 50% of" in pv.compare(runs).summary()


def test_commits_name_the_layer_that_grew_and_any_two_give_their_diff():
    commits = {"a": run(0), "b": run(1), "c": [run(seed, layers={3: (12, 100)}) for seed in (2, 3)]}
    lineup = pickle.loads(pickle.dumps(pv.compare(commits)))
    direct = pv.diff(commits["a"], commits["c"], labels=("a", "c"))

    assert "to c, Layer_3 forward grows most" in lineup.summary()
    assert lineup.diff("a", "c").table("module").equals(direct.table("module"))
    assert lineup.table("module").loc[("Layer_3", "forward"), "c"] == direct.table("module")["after"][0]
    assert pickle.loads(pickle.dumps(direct)).summary() == direct.summary()
    assert [bar.name for bar in lineup.plot.runs("op", top=1).data] == ["aten::mm", "the rest"]


def test_what_cannot_be_compared_is_refused(example):
    for error, message, runs in [
        (TypeError, "takes a dict", [example, example]),
        (ValueError, "two or more", {"a": example}),
        (ValueError, "different labels", {1: example, "1": example}),
        (ValueError, "b is empty", {"a": example, "b": []}),
    ]:
        with pytest.raises(error, match=message):
            pv.compare(runs)
    with pytest.raises(ValueError, match="label='3' is not one of"):
        sweep().diff(4, 3)


@pytest.mark.parametrize(("other", "what"), [(batch(8), "shapes"), (batch(4, op="aten::bmm"), "calls")])
def test_runs_that_do_other_work_are_no_repeats(other, what):
    with pytest.warns(
        pv.TraceWarning, match=f"The runs of after differ in their {what}, so they are no repeats"
    ):
        pv.diff(batch(4), [batch(4), other])


def test_a_diff_and_a_comparison_of_the_same_two_runs_have_the_same_costs(example):
    fixed = pv.example("transformer_fixed")
    change, lineup = pv.diff(example, fixed), pv.compare({"before": example, "after": fixed})

    for by in ("op", "phase", "category", "path"):
        for metric in ("wall", "host", "calls"):
            costs = lineup.table(by, metric).groupby(level=0).sum()
            expected = change.table(by, metric).groupby("key")[["before", "after"]].sum()
            assert costs.to_numpy() == pytest.approx(expected[expected.any(axis="columns")].to_numpy())


@pytest.mark.parametrize(("synonym", "word"), [("key", "op"), ("group", "module_group")])
def test_every_by_of_a_comparison_takes_the_same_words(example, synonym, word, tmp_path):
    lineup = pv.compare({"slow": example, "fixed": pv.example("transformer_fixed")})
    change = lineup.diff("slow", "fixed")

    assert lineup.table(synonym).equals(lineup.table(word))
    assert [lineup.table(by).index.names[0] for by in (synonym, word)] == [synonym, word]
    assert change.table(synonym).equals(change.table(word).rename(columns={word: synonym}))
    assert lineup.plot.runs(synonym) == lineup.plot.runs(word)
    assert change.plot.waterfall(synonym) == change.plot.waterfall(word)
    for result in (lineup, change):
        result.to_html(tmp_path / "report.html", by=synonym)
        assert f'"by": "{word}"' in everything_in(tmp_path / "report.html")
        assert result.show(by=synonym).get_state()["_state"]["shared"]["by"] == word


def test_a_comparison_of_devices_names_them_without_a_warning():
    lineup = pv.compare({card: batch(50, card=card) for card in ("Tesla T4", "NVIDIA L4")})

    assert lineup.summary().splitlines()[-1] == "The runs used different devices: Tesla T4 and NVIDIA L4."


def test_on_other_devices_a_diff_goes_by_category_and_blames_no_load():
    with pytest.warns(pv.TraceWarning, match="different devices: Tesla T4 and NVIDIA L4"):
        text = pv.diff(batch(50, card="Tesla T4", fixed=900), batch(50, card="NVIDIA L4")).summary()

    assert "It was bound by the host, and is now bound by the GPU." in text
    assert "GPU time by category: matmul 450 µs to 450 µs." in text
    assert "load" not in text


def test_a_waterfalls_remainder_may_be_noise_only_if_it_is_undecided():
    change = pv.diff(run(0), run(0, layers=dict.fromkeys(range(4), (9, 100))))

    assert [bar.name for bar in change.plot.waterfall("module", "calls", top=2).data] == ["total", "slower"]


def test_a_label_gives_its_trace_as_a_rank_does_in_a_job(example):
    fixed = pv.example("transformer_fixed")
    lineup = pv.compare({"slow": example, 2: [fixed, fixed]})

    assert list(lineup) == ["slow", "2"]
    assert lineup[2].summary() == fixed.summary()
    with pytest.raises(ValueError, match="slow"):
        lineup["quick"]


def test_fewer_tokens_a_step_are_not_called_a_loss_since_they_may_have_been_padding():
    def recorded(tokens):
        with pv.record(stacks=False) as run:
            for _ in range(3):
                torch.ones(8).sum()
                run.step(items=tokens)
        return pv.Trace(replace(run.trace._tables, meta=run.trace.meta | {"item_unit": "tokens"}))

    summary = pv.diff(recorded(1024), recorded(20)).summary()

    assert "include any padding" in summary
    assert "fewer." not in summary
