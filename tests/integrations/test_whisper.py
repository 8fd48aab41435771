"""Whisper's `generate`, which samples a language before its first token unless it is given one."""

import pytest
import torch
import transformers

import profviz as pv

CALLS, TOKENS = 2, 6


def transcribed(marks_steps=False, stacks=False, **options):
    sizes = {"d_model": 128, "encoder_attention_heads": 4, "decoder_attention_heads": 4, "decoder_layers": 1}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 3}
    config = transformers.WhisperConfig(vocab_size=50, encoder_layers=2, **sizes, **tokens)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        lang_to_id={"<|en|>": 4, "<|de|>": 5},
        task_to_id={"transcribe": 6},
        no_timestamps_token_id=49,
        is_multilingual=True,
    )
    with pv.record(model, stacks=stacks) as run:
        for _ in range(CALLS):
            model.generate(torch.ones(1, 80, 3000), min_new_tokens=TOKENS, max_new_tokens=TOKENS, **options)
            if marks_steps:
                run.step()
    return run.trace


@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize("options", [{}, {"language": "en"}])
def test_every_pass_of_the_encoder_is_in_a_prefill(options, stacks):
    trace = transcribed(stacks=stacks, **options)
    encoders = trace.events.query("name == 'nn.Module: model.model.encoder'")
    found = trace.select(stage="prefill").findings()["kind"].tolist()

    assert trace.steps()["stage"].tolist() == CALLS * ["prefill", *["decode"] * (TOKENS - 1)]
    assert encoders["stage"].tolist() == ["prefill"] * CALLS * (1 if options else 2)
    assert ("language_detection" in found) == (not options)


def test_the_pass_that_detects_the_language_is_the_first_of_each_call():
    trace = transcribed(marks_steps=True)
    encoders = trace.events.query("name == 'nn.Module: model.model.encoder'").index
    blamed = set(trace.findings().set_index("kind")["event_ids"]["language_detection"])

    assert encoders[2] in blamed
    assert blamed <= set(encoders[::2])
