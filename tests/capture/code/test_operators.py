"""The lines of operators, which Python does not report, against autograd's own record of them."""

import random
import runpy

import pytest
import torch

from tests.capture.code.oracle import found_and_true_lines


def residual(x):
    for _ in range(2):
        x = x + torch.sin(x)
        x = x + torch.cos(x)
    return x


def rotary(x):
    q = (x * 2) + (torch.sin(x) * 3)
    k = (x * 4) + (torch.cos(x) * 5)
    return q @ k.T


def first_thing(x):
    return -x


def recurrent(x):
    states = []
    for t in range(3):
        h = x[:, t]
        h = first_thing(h) / 2
        states.append(h)
    return torch.stack(states)


def unreported_call(x):
    y = torch.sin(x) + 1
    return float(2) + torch.cos(y + y)


def in_place(x):
    y = x.clone()
    y *= 2
    y[0] = x.sum()
    return 1 - y


def filled_in_a_loop(x):
    out = torch.zeros(3, 3)
    for t in range(3):
        h = first_thing(x[:, t])
        out[:, t] = h
    return out


def either(x, doubles=False):
    if doubles:  # noqa: SIM108
        y = x * 2
    else:
        y = x * 3
    return y


def links_of(function, file="test_operators.py"):
    x = torch.ones(3, 3, requires_grad=True)
    return found_and_true_lines(lambda: function(x).sum(), file)


@pytest.mark.parametrize("function", [residual, rotary, recurrent, unreported_call, in_place])
def test_each_operator_gets_its_line(function):
    links = links_of(function)
    assert len(links) > 4
    assert links["line"].tolist() == links["true_line"].tolist()


def test_a_write_into_a_slice_is_told_from_the_reads_around_it():
    links = links_of(filled_in_a_loop)
    writes = links[links["backward_name"].str.endswith("CopySlices")]

    assert writes["line"].tolist() == [filled_in_a_loop.__code__.co_firstlineno + 4] * 3


def test_an_op_that_two_lines_could_have_run_gets_neither():
    assert links_of(either).set_index("backward_name").loc["MulBackward0", "line"] == -1


def random_body(pick, indent, depth):
    def value(levels):
        forms = ["{} + {}", "{} * {}", "{} - {}", "torch.tanh({})", "{}.sin()", "{}[:]", "{} * float(n + 1)"]
        if levels == 0:
            return pick.choice("xy")
        return "(" + pick.choice(forms).format(value(levels - 1), value(pick.randrange(levels))) + ")"

    lines = []
    for _ in range(pick.randint(2, 4)):
        form = pick.choice(["tensor"] * 4 + ["number"] + ["if n % 2:", "for _ in range(2):"] * (depth < 2))
        if form.endswith(":"):
            lines += [indent + form, *random_body(pick, indent + "    ", depth + 1)]
        else:
            lines.append(
                indent + ("n = n * 3 + 1" if form == "number" else f"{pick.choice('xy')} = {value(2)}")
            )
    return lines


def test_in_random_programs_no_line_is_wrong_and_most_are_found(tmp_path):
    pick, text = random.Random(0), ["import torch"]
    for number in range(30):
        text += [f"def f{number}(x, y, n):", *random_body(pick, "    ", 0), "    return x.sum() + y.sum()"]
    text += ["def run(x):", "    return sum(globals()[f'f{n}'](x, x, n) for n in range(30))"]
    (tmp_path / "made.py").write_text("\n".join(text))

    links = links_of(runpy.run_path(str(tmp_path / "made.py"))["run"], "made.py")

    operators = links[links["backward_name"].str.match("Add|Mul|Sub|Slice|Alias")]
    known = operators[operators["line"] >= 0]
    assert known["line"].tolist() == known["true_line"].tolist()
    assert len(known) > 0.5 * len(operators) > 100
