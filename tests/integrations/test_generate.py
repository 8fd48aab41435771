import copy
import pickle
import re
import time

import peft
import pytest
import torch
import transformers

import profviz as pv
from tests.integrations.models import calls_by_step, gpt

PROMPT = torch.ones(2, 7, dtype=torch.long)
SIX_TOKENS = [["prefill", 14], *[["decode", 2]] * 5]


@pytest.fixture(scope="module")
def model():
    made = gpt().eval()
    made.generate(PROMPT, max_new_tokens=2)
    return made


def stages(trace):
    return trace.steps()[["stage", "items"]].fillna({"items": -1}).to_numpy().tolist()


def milliseconds(pattern, trace):
    return float(re.search(pattern.replace("TIME", r"([\d.]+) ms"), trace.summary())[1])


@pytest.mark.parametrize(
    ("recording", "generating"),
    [
        ({}, {"do_sample": True, "top_k": 5}),
        ({"stacks": False, "shapes": False}, {}),
        ({"stacks": False}, {"num_beams": 3}),
        ({"stacks": False}, {"use_cache": False}),
        ({"stacks": False}, {"prefill_chunk_size": 3, "return_dict_in_generate": True}),
    ],
    ids=["sampled", "bare", "beams", "no cache", "chunks"],
)
def test_six_tokens_are_one_prefill_and_five_decode_steps(model, recording, generating):
    with pv.record(model, **recording) as run:
        model.generate(PROMPT, max_new_tokens=6, **generating)

    assert stages(run.trace) == SIX_TOKENS
    assert calls_by_step(run.trace)[1:] == [1] * 5
    assert run.trace.modules(per_step=True).loc["model", "calls"] == 1
    forward = run.trace.events.query("kind == 'op' and phase == 'forward'")
    assert forward.query("stage == 'decode'")["module"].notna().all()


@pytest.mark.parametrize("stacks", [True, False])
def test_the_summary_finds_a_slow_prefill_a_slow_sampler_and_a_slow_streamer(model, stacks):
    class Streamer:
        def put(self, tokens):
            time.sleep(0.05)

        def end(self):
            pass

    def slow_processor(ids, scores):
        time.sleep(0.1)
        return scores

    def slow_prefill(module, args):
        time.sleep(0.3 if args[0].shape[1] > 1 else 0)

    with (
        model.transformer.wte.register_forward_pre_hook(slow_prefill),
        pv.record(model, stacks=stacks) as run,
    ):
        model.generate(PROMPT, max_new_tokens=3, logits_processor=[slow_processor], streamer=Streamer())
    trace, decodes = run.trace, run.trace.steps().query("stage == 'decode'")

    assert milliseconds("first token is TIME", trace) == pytest.approx(
        trace.steps()["wall_ns"][0] / 1e6, rel=0.01
    )
    assert trace.steps()["wall_ns"][0] >= 450e6
    assert milliseconds(r"TIME \(\d+%\) on sampling", trace) >= 100
    assert milliseconds(r"TIME \(\d+%\) on the host", trace) >= 50
    assert f"{4e9 / decodes['wall_ns'].sum():.3g} tokens a second over 2 sequences" in trace.summary()
    assert "outlier_step" not in set(trace.findings()["kind"])


def test_each_request_has_its_prefill_and_the_pause_between_them_is_in_no_step(model):
    def generate():
        for _ in range(2):
            model.generate(PROMPT, max_new_tokens=2)
            time.sleep(0.2)

    with pv.record(model) as run:
        generate()
    steps = run.trace.steps()

    assert stages(run.trace) == SIX_TOKENS[:2] * 2
    assert steps["wall_ns"].tolist() == steps["dur_ns"].tolist()


def test_torchs_own_profiler_gives_the_same_steps(model):
    with torch.profiler.profile(with_stack=True, record_shapes=True) as profiler:
        model.generate(PROMPT, max_new_tokens=6)

    assert stages(pv.load(profiler)) == SIX_TOKENS


@pytest.mark.parametrize("marks", [False, True])
def test_a_loop_of_ones_own_is_told_by_its_ids(model, marks):
    with pv.record(model, stacks=False) as run, torch.no_grad():
        ids = PROMPT
        for _ in range(6):
            ids = torch.cat([ids, model(ids).logits[:, -1].softmax(-1).argmax(-1, keepdim=True)], dim=1)
            if marks:
                run.step()

    assert stages(run.trace) == SIX_TOKENS
    assert set(run.trace.events.query("name == 'aten::argmax'")["phase"]) == {"other"}


def test_a_classifier_that_takes_an_argmax_does_not_generate(model):
    with pv.record(model, stacks=False) as run, torch.no_grad():
        for length in (5, 6, 4, 4):
            model(PROMPT[:, :length]).logits.argmax(-1)

    assert stages(run.trace) == [["inference", -1]] * 4


def test_an_encoder_belongs_to_the_prefill():
    config = transformers.T5Config(
        vocab_size=50, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    with pv.record(model, stacks=False) as run:
        model.generate(PROMPT, max_new_tokens=6, min_new_tokens=6)

    assert stages(run.trace) == SIX_TOKENS
    assert run.trace.events.query("module == 'model.encoder'")["stage"].unique().tolist() == ["prefill"]


def test_lora_generates_without_ever_calling_its_root():
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(gpt(), config).eval()
    with pv.record(model, stacks=False) as run:
        model.generate(input_ids=PROMPT, max_new_tokens=6)

    assert stages(run.trace) == SIX_TOKENS


def test_with_a_draft_model_no_count_of_tokens_is_made_up(model):
    with pv.record(model, stacks=False) as run:
        model.generate(PROMPT[:1], max_new_tokens=12, assistant_model=copy.deepcopy(model))

    assert run.trace.steps().query("stage == 'decode'")["items"].isna().all()
    assert "tokens a second" not in run.trace.summary()


def test_generating_inside_a_training_step_has_its_stages_there(model):
    with pv.record(model, stacks=False) as run:
        model(model.generate(PROMPT, max_new_tokens=3)).logits.sum().backward()
        run.step()

    assert stages(run.trace) == [["train", -1]]
    assert set(run.trace.wall("stage").index) == {"prefill", "decode", "train"}


def test_the_tokens_and_the_model_are_as_without_a_recording(model):
    plain = model.generate(PROMPT, max_new_tokens=4)
    with pv.record(model, stacks=False):
        assert torch.equal(model.generate(PROMPT, max_new_tokens=4), plain)
        copied = pickle.loads(pickle.dumps(model))

    assert "generate" not in vars(type(model)) | vars(model) | vars(copied)


@pytest.mark.filterwarnings("ignore:.*past_key_values")
def test_a_prompts_start_that_is_in_the_cache_is_not_counted(model):
    cache = model(PROMPT[:, :4]).past_key_values
    with pv.record(model, stacks=False) as run:
        model.generate(PROMPT, max_new_tokens=2, past_key_values=cache)

    assert stages(run.trace) == [["prefill", 6], ["decode", 2]]


def test_a_run_that_is_mostly_prefill_says_so_after_its_headline(model):
    def slow_prefill(_, args, keywords):
        time.sleep(1.0 * (keywords["input_ids"].shape[1] > 1))

    with model.register_forward_pre_hook(slow_prefill, with_kwargs=True), pv.record(model) as run:
        for _ in range(3):
            model.generate(torch.ones(1, 8, dtype=torch.long), min_new_tokens=4, max_new_tokens=4)

    assert run.trace.summary().splitlines()[1].startswith("But prefill takes")
