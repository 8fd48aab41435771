"""The timeline's queries. It gets a coarse picture first, and detail for the range in view."""

from functools import lru_cache

import numpy as np

from profviz.analysis.memory.levels import memory_levels, thinned
from profviz.analysis.relations import Relations
from profviz.analysis.visible import PythonFrames
from profviz.tables.arrays import Ints, Mask, group_numbers, mask_of, sum_by
from profviz.tables.model import Tables
from profviz.views.explorer.timeline_layout import Timeline, lay_out, slices
from profviz.views.explorer.wire import Answer
from profviz.views.text.labels import short_label

# Up to this many bars are sent one by one, so that zooming needs no further request.
MAX_EXACT_BARS = 80_000
_MAX_ARROWS = 300
_MAX_LEVELS = 40_000
_TOP = 6


def timeline_memory(tables: Tables) -> Answer:
    tracks: dict[str, list[Answer]] = {}
    for level in memory_levels(tables):
        worker = f"worker {level.worker} · " if len(tables.texts("worker")) > 1 else ""
        _, device, name, start_ns, held = thinned(level, _MAX_LEVELS)
        series = {"name": name, "startNs": start_ns, "bytes": held, "peak": held.max()}
        tracks.setdefault(f"{worker}{device} memory", []).append(series)
    return {"tracks": [{"title": title, "levels": levels} for title, levels in tracks.items()]}


def lane_list(timeline: Timeline) -> list[Answer]:
    return [
        dict(zip(("group", "name", "isDevice", "firstRow", "rows"), lane, strict=True))
        for lane in timeline.lanes
    ]


class TimelineQueries:
    def __init__(self, tables: Tables, relations: Relations) -> None:
        self._tables, self._relations = tables, relations

        @lru_cache(maxsize=1)
        def layout(python: PythonFrames) -> Timeline:
            return lay_out(tables, python)

        self._layout = layout

    def lanes(self, python: PythonFrames) -> Answer:
        return {"lanes": lane_list(self._layout(python))}

    def slices(
        self,
        selection: Ints,
        python: PythonFrames,
        window: list[float],
        pixels: int,
        layer: str,
        search: str = "",
    ) -> Answer:
        """The bars of one layer: all events, the selected ones, or those that match a search."""
        tables, timeline = self._tables, self._layout(python)
        only = {"selection": lambda: mask_of(selection, len(tables)), "search": lambda: self._matches(search)}
        wanted = only[layer]() if layer in only else None
        first_ns, last_ns = window
        in_range = (
            (timeline.row_of >= 0) & (tables.column("start_ns") <= last_ns) & (tables.end_ns >= first_ns)
        )
        count = np.count_nonzero(in_range if wanted is None else in_range & wanted)
        step_ns = (last_ns - first_ns) / pixels if count > MAX_EXACT_BARS else 0
        bars = slices(tables, timeline, first_ns, last_ns, step_ns, wanted)
        name, kind = tables.column("name")[bars.event], tables.column("kind")[bars.event]
        label, first = group_numbers(name, kind)
        names = tables.events["name"].cat.categories[name[first]].tolist()
        rows = sum(lane.rows for lane in timeline.lanes)
        return {
            "window": window,
            "stepNs": step_ns,
            "rowStarts": np.searchsorted(timeline.row_of[bars.event], np.arange(rows + 1)).astype(np.int32),
            "id": tables.ids_of(bars.event).astype(np.int32),
            "start": bars.start_ns,
            "end": bars.end_ns,
            "count": bars.merged.astype(np.int32),
            "label": label.astype(np.int32),
            "names": names,
            "labels": [
                short_label(text, code) for text, code in zip(names, kind[first].tolist(), strict=True)
            ],
            "kind": kind,
            "phase": tables.column("phase")[bars.event],
        }

    def arrows(self, selection: Ints, python: PythonFrames) -> Answer:
        """The selection's arrows, and where it is."""
        tables, row_of = self._tables, self._layout(python).row_of
        forward, backward = self._relations.link_ends(selection)
        caused = np.union1d(self._relations.effects(selection), selection[tables.cause[selection] >= 0])
        tail, head = np.concatenate([forward, tables.cause[caused]]), np.concatenate([backward, caused])
        is_link = np.arange(len(tail)) < len(forward)
        drawn = np.flatnonzero((row_of[tail] >= 0) & (row_of[head] >= 0))
        total = len(drawn)
        drawn = drawn[np.argsort(-tables.column("dur_ns")[head[drawn]], kind="stable")[:_MAX_ARROWS]]
        start_ns, shown = tables.column("start_ns"), selection[row_of[selection] >= 0]
        place = None
        if len(shown):
            place = {
                "row": row_of[shown[0]],
                "startNs": start_ns[shown[0]],
                "endNs": tables.end_ns[shown].max(),
                "count": len(shown),
            }
        return {
            "tailRow": row_of[tail[drawn]],
            "tailNs": start_ns[tail[drawn]],
            "headRow": row_of[head[drawn]],
            "headNs": start_ns[head[drawn]],
            "isLink": is_link[drawn],
            "total": total,
            "place": place,
        }

    def find(self, selection: Ints, python: PythonFrames, search: str, direction: int) -> Answer:
        """The match after (1) or before (-1) the selection. With 0, only the count and the total."""
        tables = self._tables
        matches = np.flatnonzero(self._matches(search) & (self._layout(python).row_of >= 0))
        index = None
        if len(matches) and direction:
            here = selection[0] if len(selection) else -1
            after = np.searchsorted(matches, here, "right" if direction > 0 else "left")
            index = int(after - (direction < 0)) % len(matches)
        return {
            "count": len(matches),
            "totalNs": tables.column("dur_ns")[self._relations.outermost(matches)].sum(),
            "index": index,
            "id": None if index is None else tables.events.index[matches[index]],
        }

    def totals(self, python: PythonFrames, window: list[float]) -> Answer:
        """Self time within a range. Spans that reach outside it count with the part inside."""
        tables = self._tables
        first_ns, last_ns = (round(edge) for edge in window)
        inside = (
            (self._layout(python).row_of >= 0)
            & (tables.column("start_ns") < last_ns)
            & (tables.end_ns > first_ns)
        )
        host = tables.self_segments(inside)
        work = np.flatnonzero(inside & tables.is_work)

        def top(rows: Ints, start_ns: Ints, end_ns: Ints) -> Answer:
            clipped = end_ns.clip(first_ns, last_ns) - start_ns.clip(first_ns, last_ns)
            number, first = group_numbers(tables.column("key")[rows])
            sums = sum_by(number, clipped, len(first))
            order = np.argsort(-sums, kind="stable")[:_TOP]
            order = order[sums[order] > 0]
            events = tables.events.iloc[rows[first[order]]]
            kinds = events["kind"].cat.codes.tolist()
            labels = [short_label(key, kind) for key, kind in zip(events["key"], kinds, strict=True)]
            return {
                "totalNs": sums.sum(),
                "names": events["key"].tolist(),
                "labels": labels,
                "ns": sums[order],
            }

        return {
            "events": np.count_nonzero(inside),
            "host": top(host.row, host.start_ns, host.start_ns + host.dur_ns),
            "device": top(work, tables.column("start_ns")[work], tables.end_ns[work]),
        }

    def _matches(self, search: str) -> Mask:
        wanted = search.lower()
        return self._tables.where("name", lambda name: wanted in name.lower())
