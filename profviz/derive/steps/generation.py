"""Split text generation into one step per token. A step ends with the op that samples its token.

    [--------------------------- generate ---------------------------]
       [----model----] [sample]  [-model-] [sample]  [-model-] [sample]
    |-------- prefill --------|------ decode ------|----- decode -----|

Model calls with no sampling op between them form one step, as with an encoder or a chunked prefill.
A later step that runs the encoder again is a prefill too.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from profviz.arrays.indexing import Ints, Mask, mask_of, take
from profviz.derive.steps.event_masks import StepClues, in_order, time_ranges
from profviz.tables.model import Tables
from profviz.tables.schema import Kind, Stage
from profviz.tables.vocabulary.inference import GENERATE, PICKS_TOKEN, SAMPLING
from profviz.tables.vocabulary.ops import EMBEDDING


class Tokens(NamedTuple):
    steps: pd.DataFrame
    sampling: Ints
    """The events that choose a token: after a step's last model call, through its argmax or the like."""
    bookkeeping: Ints
    """The generation loop's remaining events: those that are neither in the model nor in `sampling`."""


class _GenerateArgs(msgspec.Struct):
    """The token counts that `pv.record` stores in the arguments of a `generate` span."""

    prompt_tokens: Any = None
    sequences: Any = None
    new_tokens: Any = None


class _Passes(NamedTuple):
    """For each token: its first and last model calls, its sampling op, and the shape of the input ids."""

    first: Ints
    last: Ints
    pick: Ints
    batch: Ints
    length: Ints


def generate_calls(tables: Tables, rows: Ints) -> Ints:
    """The calls of `generate` among `rows`. A user's own does not count if it calls `model.generate`."""
    tiers = (rows[(tables.named(pattern) & tables.is_nested)[rows]] for pattern in GENERATE)
    return next(filter(len, tiers), rows[:0])


def find_tokens(clues: StepClues, rows: Ints) -> Tokens:
    tables = clues.tables
    picks = rows[tables.named(PICKS_TOKEN)[rows]]
    found = [Tokens(in_order([]), rows[:0], rows[:0])]
    if len(picks) and clues.is_call.any():
        scopes = clues.outermost(generate_calls(tables, rows))
        finder = _TokenFinder(clues)
        for scope in scopes.tolist():
            inside = np.arange(scope + 1, np.searchsorted(clues.start_ns, clues.end_ns[scope]))
            found += finder.of_generate(scope, inside[tables.lane[inside] == tables.lane[scope]])
        if len(found) == 1:
            found += finder.of_plain_loop(rows[tables.lane[rows] == np.bincount(tables.lane[picks]).argmax()])
    steps = in_order([one.steps for one in found])
    # Steps must not overlap, so when threads serve requests concurrently, keep the step that starts first.
    steps = steps[steps["start_ns"] >= steps["end_ns"].cummax().shift(fill_value=0)]
    return Tokens(
        steps.assign(step=np.arange(len(steps))).reset_index(drop=True),
        np.concatenate([one.sampling for one in found]),
        np.concatenate([one.bookkeeping for one in found]),
    )


class _TokenFinder:
    def __init__(self, clues: StepClues) -> None:
        self._clues, tables = clues, clues.tables
        self._is_call = clues.is_call & ~tables.named(SAMPLING)
        self._is_pick, self._is_embedding = tables.named(PICKS_TOKEN), tables.named(EMBEDDING)

    def of_generate(self, scope: int, rows: Ints) -> list[Tokens]:
        clues, tables = self._clues, self._clues.tables
        if (passes := self._passes(rows)) is None:
            return []
        (args,) = tables.args.decoded(tables.column("args_row")[[scope]], _GenerateArgs)
        encodes = _encodes(tables, passes)
        if encodes[:2].sum() == 2:
            # Whisper first samples a language, and then starts again. The first token waits for both.
            passes = _Passes(np.delete(passes.first, 1), *(one[1:] for one in passes[1:]))
            encodes = encodes[1:]
        is_prefill = encodes | (np.arange(len(passes.pick)) == 0)
        # An input of one token means that the profiler started during decoding, after the prefill.
        if tables.column("kind")[scope] == Kind.PYTHON and passes.length[0] == 1 and not encodes[0]:
            is_prefill[0] = False
        items = _token_counts(passes.batch, passes.length, is_prefill)
        if isinstance(args.prompt_tokens, int):
            items[0] = args.prompt_tokens
        if isinstance(args.sequences, int) and isinstance(args.new_tokens, int):
            # With speculative decoding a forward pass yields any number of tokens, so tokens per step are
            # unknown. Detect that by comparing the numbers of passes and new tokens. One extra pass is
            # allowed, because `generate` may notice the stop condition one pass late.
            items[1:] = args.sequences if 0 <= len(items) - args.new_tokens <= 1 else -1
        start_ns = np.append(clues.start_ns[scope], clues.end_ns[passes.pick[:-1]])
        return [self._tokens(rows, passes, start_ns, is_prefill, items)]

    def of_plain_loop(self, rows: Ints) -> list[Tokens]:
        """Find decode steps in a hand-written loop. Check input shapes, as a classifier calls argmax too."""
        clues = self._clues
        if (passes := self._passes(rows)) is None:
            return []
        if (is_decode := _decodes(passes.batch, passes.length)) is None:
            return []
        start_ns = np.where(is_decode, np.roll(clues.end_ns[passes.pick], 1), clues.start_ns[passes.first])
        rows = rows[(rows >= passes.first[0]) & (clues.start_ns[rows] < clues.end_ns[passes.pick[-1]])]
        return [
            self._tokens(
                rows, passes, start_ns, ~is_decode, _token_counts(passes.batch, passes.length, ~is_decode)
            )
        ]

    def _passes(self, rows: Ints) -> _Passes | None:
        """Pair model calls with the sampling ops that follow them. `rows` must be from one thread."""
        clues = self._clues
        calls = clues.outside(clues.outermost(rows[self._is_call[rows]]), clues.is_outside_forward)
        picks = rows[self._is_pick[rows]]
        call = take(calls, np.searchsorted(calls, picks) - 1)
        follows = (call >= 0) & (clues.start_ns[picks] >= clues.end_ns[call])
        picks, call = picks[follows], call[follows]
        if len(picks) == 0:
            return None
        is_last = np.append(np.diff(call) > 0, True)
        picks, last = picks[is_last], call[is_last]
        first = calls[np.append(0, np.searchsorted(calls, last[:-1]) + 1)]
        embeddings = np.append(rows[self._is_embedding[rows]], -1)
        embedding = embeddings[np.searchsorted(embeddings[:-1], first)]
        return _Passes(
            first, last, picks, *_ids_shapes(clues.tables, np.where(embedding < picks, embedding, -1))
        )

    def _tokens(self, rows: Ints, passes: _Passes, start_ns: Ints, is_prefill: Any, items: Ints) -> Tokens:
        clues = self._clues
        stage = np.where(is_prefill, Stage.PREFILL, Stage.DECODE)
        steps = time_ranges(start_ns, clues.end_ns[passes.pick], passes.last, stage, items)
        begun = np.searchsorted(clues.start_ns[passes.first], clues.end_ns[rows])
        ended = np.searchsorted(clues.end_ns[passes.last], clues.start_ns[rows], "right")
        is_between = (begun == ended) & ~mask_of(passes.first, len(clues.tables))[rows]
        is_sampling = clues.start_ns[rows] < take(clues.end_ns[passes.pick], ended - 1)
        return Tokens(steps, rows[is_between & is_sampling], rows[is_between & ~is_sampling])


def _encodes(tables: Tables, passes: _Passes) -> Mask:
    """The passes that call another module before the model, unless most do. That module is an encoder."""
    key = tables.column("key")
    begins_apart: Mask = key[passes.first] != key[passes.last]
    # To detect the language, Whisper calls the whole model, which has the encoder inside.
    if len(begins_apart) > 1 and begins_apart[1]:
        begins_apart[0] = True
    is_rare = 2 * begins_apart[2:].sum() < max(1, len(begins_apart) - 2)
    return begins_apart if is_rare else np.zeros_like(begins_apart)


def decoding_stages(tables: Tables, embeddings: Ints) -> tuple[Ints, Ints] | None:
    """The stage and token count of the passes that begin with these embedding ops, if they generate text."""
    batch, length = _ids_shapes(tables, embeddings)
    if (is_decode := _decodes(batch, length)) is None:
        return None
    return np.where(is_decode, Stage.DECODE, Stage.PREFILL), _token_counts(batch, length, ~is_decode)


def _ids_shapes(tables: Tables, embeddings: Ints) -> tuple[Ints, Ints]:
    """The batch size and length of each embedding op's second input, which is the token ids, or -1 and -1."""
    texts, found = tables.texts("shapes"), np.full((len(embeddings), 2), -1)
    for position, code in enumerate(take(tables.column("shapes"), embeddings).tolist()):
        with suppress(msgspec.DecodeError, ValueError, IndexError):
            batch, length = msgspec.json.decode(texts[code] if code >= 0 else "", type=list[list[int]])[1]
            if batch > 0 and 0 < batch * length < 2**40:
                found[position] = batch, length
    return found[:, 0], found[:, 1]


def _decodes(batch: Ints, length: Ints) -> Mask | None:
    """Which passes decode a token, by the shapes of their token ids. None if the passes generate no text."""
    # Without a KV cache, the whole sequence goes in again, one token longer.
    grows = np.append(False, np.diff(length) == 1)
    is_decode: Mask = np.append(False, np.diff(batch) == 0) & ((length == 1) | (grows & (grows.sum() > 1)))
    return None if (length[~is_decode] <= 1).any() or 2 * is_decode.sum() < len(is_decode) else is_decode


def _token_counts(batch: Ints, length: Ints, is_prefill: Any) -> Ints:
    return np.where(batch > 0, np.where(is_prefill, batch * length, batch), -1)
