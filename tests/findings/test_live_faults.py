"""The programs of the advice benchmark: each fault is found, and its twin does not get that finding."""

import re
import time

import pytest
import torch
import transformers
from torch import nn

import profviz as pv
from benchmarks.advice.programs import PROGRAMS, mlp

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def recorded(model, step, **options):
    with pv.record(model, warmup=2, **options) as run:
        for _ in range(6):
            step()
            run.step()
    return run.trace


def findings(model, step, **options):
    return recorded(model, step, **options).findings().groupby("kind")["message"].first()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("forgotten_eval", "call model.eval()"),
        ("gan", "critic(fake.detach())"),
        ("two_losses", "(loss_a + loss_b).backward()"),
        ("policy_gradient", "is called 128 times a step, each time on a single sample"),
        ("mixture_of_experts", "is called 48 times a step"),
        ("attention_under_vmap", "once for each of 256 samples"),
        ("attention_under_vmap", "With one call, a step would go from"),
        ("data_from_numpy", "Ops in float64"),
        ("generation", "of 129 to 139 tokens"),
    ],
)
def test_a_fault_is_named_and_its_remedy_ends_it(name, words):
    kind, build, _ = PROGRAMS[name]

    assert words in findings(*build(False))[kind]
    assert kind not in findings(*build(True))


def test_more_threads_than_cores_are_named_with_the_line_to_paste():
    model, batch = mlp(*[192] * 5), torch.randn(256, 192)
    assert "too_many_threads" not in findings(model, lambda: model(batch))
    cores = recorded(model, lambda: model(batch)).meta["cpu_count"]
    torch.set_num_threads(16 * cores)

    assert f"torch.set_num_threads({cores})" in findings(model, lambda: model(batch))["too_many_threads"]


@pytest.mark.parametrize("stacks", [True, False])
def test_attention_under_vmap_is_not_told_to_use_the_kernel_that_vmap_cannot_batch(stacks):
    def attend(one):
        return (one @ one.mT).softmax(-1) @ one

    batch = torch.randn(16, 2, 256, 16)

    assert "unfused_attention" in findings(None, lambda: attend(batch), stacks=stacks)
    assert "unfused_attention" not in findings(None, lambda: torch.vmap(attend)(batch), stacks=stacks)


def test_a_gradient_penalty_and_a_jacobian_need_their_passes():
    model, batch = mlp(256, 512, 512, 8), torch.randn(128, 256, requires_grad=True)

    def penalized():
        score = model(batch).sum()
        (slope,) = torch.autograd.grad(score, batch, create_graph=True)
        (score + slope.square().sum()).backward()

    def jacobian():
        torch.autograd.functional.jacobian(lambda inputs: model(inputs).sum(0), batch)

    assert "wasted_backward" not in findings(model, penalized)
    assert "wasted_backward" not in findings(model, jacobian)


def test_a_recurrent_cell_on_a_batch_is_not_unbatched():
    cell, inputs = nn.GRUCell(16, 16), torch.randn(40, 8, 16)

    assert "unbatched_calls" not in findings(cell, lambda: [cell(one) for one in inputs])


def test_an_optimizer_with_sparse_gradients_is_not_told_to_fuse():
    model, ids = nn.Embedding(50_000, 64, sparse=True), torch.randint(50_000, (4096,))
    optimizer = torch.optim.Adagrad(model.parameters())

    def step():
        optimizer.zero_grad()
        model(ids).sum().backward()
        optimizer.step()

    assert "unfused_optimizer" not in findings(model, step)


def test_one_op_that_takes_the_step_is_named_unless_it_is_a_product():
    model, batch = nn.Linear(512, 512), torch.randn(512, 512)

    assert "aten::sort" in findings(model, lambda: model(batch).sort())["dominant_kernel"]
    assert "dominant_kernel" not in findings(model, lambda: model(batch))


def test_a_librarys_python_is_not_the_users_to_rewrite():
    import difflib

    model, words = nn.Linear(4, 4), [str(number * 7919 % 1000) for number in range(300)]

    def step():
        model(torch.ones(4))
        difflib.get_close_matches("123", words * 50)

    message = findings(model, step)["python_bound"]

    assert "tensor ops" not in message
    assert 'user_code="difflib"' in message
    assert "from step (test_live_faults.py:" in message


def test_ops_under_vmap_are_not_rated_by_the_shapes_of_one_sample():
    batch = torch.randn(64, 8, 8)
    with pv.record() as run:
        torch.vmap(lambda one: (one @ one).softmax(-1))(batch)
    rated = run.trace.efficiency()

    assert rated["flops"].fillna(0).sum() in (0, 64 * 2 * 8**3)
    assert rated["bytes"].dropna().gt(batch.nbytes).all()
    assert rated["calls"].sum() >= 2


def test_a_dense_embeddings_finding_has_the_optimizers_passes_over_its_table():
    model, ids = nn.Embedding(300_000, 32), torch.randint(300_000, (512,))
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        model(ids).sum().backward()
        optimizer.step()

    found = findings(model, step)

    assert "The optimizer spends another" in found["costly_backward"]
    assert "SparseAdam" in found["costly_backward"]
    assert "unfused_optimizer" not in found


def test_attention_that_falls_back_for_its_dropout_is_told_so_and_training_keeps_its_dropout():
    model, batch = nn.TransformerEncoderLayer(64, 4, 64, batch_first=True), torch.randn(8, 128, 64)

    inferring, training = (
        findings(model, lambda: model(batch)),
        findings(model, lambda: model(batch).sum().backward()),
    )

    assert "For inference call model.eval()" in inferring["unfused_attention"]
    assert "dropout_in_inference" in inferring
    assert "dropout_in_inference" not in training


def test_batching_also_saves_the_time_that_autograds_engine_spends_on_each_node():
    """The real gain is 97%. The layers and their backward nodes alone are under 60% of the step."""
    trace = recorded(*PROGRAMS["policy_gradient"].build(False))
    (finding,) = trace.findings().query("kind == 'unbatched_calls'").itertuples()

    assert trace.events.loc[finding.event_ids, "name"].str.contains("run_backward").any()
    assert finding.figures["predicted_ns"] < 0.35 * finding.figures["step_ns"]


def test_the_diff_of_a_fix_in_python_names_the_function():
    before, after = (recorded(*PROGRAMS["graph_network"].build(is_fixed)) for is_fixed in (False, True))

    for pair in (before, after), (after, before):
        assert re.search(r"in plain Python, in \S+ \(programs.py:\d+\)", pv.diff(*pair).summary())


def test_writing_into_slices_is_told_to_stack():
    model, batch = nn.Linear(16, 64), torch.randn(100, 64, 16)

    def filling():
        out = torch.zeros(100, 64, 64)
        for at, one in enumerate(batch.unbind()):
            out[at] = model(one)
        out.sum().backward()

    def stacking():
        torch.stack([model(one) for one in batch.unbind()]).sum().backward()

    assert "torch.stack" in findings(model, filling, shapes=False)["costly_backward"]
    assert "costly_backward" not in findings(model, stacking, shapes=False)


@pytest.mark.parametrize("clips", [True, False])
def test_the_advice_of_a_sparse_gradient_warns_of_clipping(clips):
    model, ids = nn.Embedding(300_000, 32), torch.randint(300_000, (512,))

    def step():
        model.zero_grad()
        model(ids).sum().backward()
        if clips:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    assert ("gradient clipping" in findings(model, step)["costly_backward"]) == clips


def test_layers_match_in_a_diff_whether_or_not_their_model_is_called():
    model, batch = mlp(64, 64, 64), torch.randn(8, 64)
    runs = recorded(model, lambda: model(batch)), recorded(model, lambda: model[2](model[1](model[0](batch))))

    for pair in runs, runs[::-1]:
        calls = pv.diff(*pair).table("module", "calls").query("module.str.startswith('model.')")
        assert calls["before"].tolist() == calls["after"].tolist()
        assert len(calls) == 3


def test_the_summary_names_the_line_that_has_most_of_the_costliest_op():
    big, small = torch.randn(512, 512), torch.randn(64, 64)

    def step():
        small @ small
        big @ big

    line = step.__code__.co_firstlineno + 2
    assert f"of it from step (test_live_faults.py:{line})" in recorded(None, step).summary()
    model = nn.TransformerEncoderLayer(256, 4, 1024)
    assert "of it from" not in recorded(model, lambda: model(big.view(128, 8, 256))).summary()


@pytest.mark.parametrize("marks_steps", [False, True])
@pytest.mark.parametrize(("calls", "batch", "is_found"), [(3, 1, True), (1, 1, False), (3, 4, False)])
def test_generating_for_one_input_after_another_is_told_to_batch(calls, batch, is_found, marks_steps):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=400, **sizes)).eval()
    with pv.record(model, stacks=False) as run:
        for _ in range(calls):
            model.generate(torch.ones(batch, 4, dtype=torch.long), min_new_tokens=6, max_new_tokens=6)
            if marks_steps:
                run.step()

    assert run.trace.findings()["message"].str.contains("generate is called 3 times").any() == is_found


def test_a_loop_over_pairs_is_named_and_leaves_no_floor_in_the_summary():
    model, (left, right) = mlp(16, 16), torch.randn(2, 16, 16)
    similarity = nn.functional.cosine_similarity

    def looped():
        ones, others = model(left), model(right)
        torch.stack(
            [similarity(ones[i], others[j], 0) for i in range(16) for j in range(16)]
        ).sum().backward()

    trace = recorded(model, looped)
    message = trace.findings().set_index("kind")["message"]["op_loop"]

    assert "256 small calls a step of aten::cosine_similarity" in message
    assert ("op_loop" in trace.summary(), "floor" in trace.summary()) == (True, False)
    assert "op_loop" not in findings(
        model, lambda: similarity(model(left)[:, None], right, 2).sum().backward()
    )


def test_a_recurrent_cell_is_no_loop_of_ops_and_is_not_told_to_stack_its_inputs():
    model, inputs = nn.ModuleList([nn.GRUCell(8, 8)]), torch.randn(128, 1, 8)

    def step():
        state = None
        for at in range(128):
            state = model[0](inputs[at], state)
        state.sum().backward()

    found = findings(model, step)

    assert "op_loop" not in found
    assert found["unbatched_calls"].endswith("or run several sequences or environments side by side.")
    assert "nn.GRU" in found["unbatched_calls"]


def test_batching_warns_of_batch_norm_and_of_a_backward_pass_for_each_sample():
    model, images = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)), torch.randn(32, 1, 2, 4, 4)

    def said(step):
        return findings(model, step)["unbatched_calls"]

    assert "changes the results" in said(lambda: torch.cat([model(one) for one in images]).sum().backward())
    assert "use vmap(grad(loss))" in said(lambda: [model(one).sum().backward() for one in images])


def test_gradients_of_single_samples_stay_in_their_loop_if_the_layers_are_wide():
    model, rows = mlp(512, 512), torch.randn(32, 512)
    found = findings(model, lambda: [model(one).sum().backward() for one in rows])

    assert "keep the loop" in found["unbatched_calls"]


@pytest.mark.parametrize("has_2d", [False, True])
def test_a_video_network_gets_a_layout_that_torch_accepts(has_2d):
    model = nn.Sequential(nn.Conv3d(8, 16, 3), nn.MaxPool3d(2), nn.Conv3d(16, 16, 3))
    model.extend([nn.Flatten(1, 2), nn.Conv2d(208, 4, 1)] * has_2d)
    clips = torch.randn(2, 8, 32, 32, 32)
    message = findings(model, torch.no_grad()(lambda: model(clips)))["memory_format"]

    assert "NCDHW" in message
    assert ("model.to(memory_format=torch.channels_last_3d)" in message) != has_2d
    assert ("each Conv3d" in message) == has_2d


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
@pytest.mark.parametrize("is_on", [True, False])
def test_anomaly_detection_is_told_from_the_users_own_check_for_nan(is_on):
    model, batch = mlp(*[16] * 9), torch.randn(8, 16)

    def step():
        with torch.autograd.set_detect_anomaly(is_on):
            model(batch).sum().backward()
        assert not any(one.grad.isnan().any() for one in model.parameters())

    assert ("anomaly_detection" in findings(model, step)) == is_on


def test_a_table_with_a_penalty_on_all_its_weights_is_not_promised_a_sparse_gradient():
    model, ids = nn.Sequential(nn.Embedding(300_000, 32)), torch.arange(64)

    def step():
        model.zero_grad()
        (model(ids).sum() + model[0].weight.sum()).backward()

    message = recorded(model, step).findings()["message"].str.cat()

    assert "use the whole table too" in message
    assert "With a sparse gradient" not in message


def test_attention_with_dropout_on_a_cpu_is_told_that_fusing_alone_gains_nothing():
    model, batch = nn.Linear(16, 16), torch.randn(4, 256, 16)

    def step():
        query = model(batch)
        (nn.functional.dropout((query @ batch.mT).softmax(-1), 0.1) @ batch).sum().backward()

    assert "With fused attention and no dropout" in findings(model, step)["unfused_attention"]


def test_the_programs_fault_comes_before_the_start_up_of_a_cold_recording():
    model, step = PROGRAMS["linear_probe"].build(False)
    with pv.record(model) as run:
        for number in range(4):
            time.sleep(0.3 * (number == 0))
            step()
            run.step()
    kinds = run.trace.findings()["kind"].tolist()

    assert kinds[0] == "unused_gradients"
    assert "startup" in kinds


@pytest.mark.parametrize(
    ("width", "passes", "updates_each", "is_found"),
    [(16, 24, False, True), (16, 4, False, False), (16, 24, True, False), (1024, 24, False, False)],
)
def test_many_small_passes_for_one_update_are_told_to_run_at_once(width, passes, updates_each, is_found):
    model, tasks = mlp(*[width] * 4), torch.randn(passes, 8, width)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)

    def step():
        for number, task in enumerate(tasks, 1):
            model(task).sum().backward()
            if updates_each or number == passes:
                optimizer.step()

    assert ("forward and backward 24 times a step" in findings(model, step).get("op_loop", "")) == is_found
