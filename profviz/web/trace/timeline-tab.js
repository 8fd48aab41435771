import { MemoryTracks } from "../canvas/timeline/memory-track.js";
import { Ruler } from "../canvas/timeline/ruler.js";
import { TRACK_KEYS } from "../canvas/timeline/track-keys.js";
import { Tracks } from "../canvas/timeline/tracks.js";
import { Viewport } from "../canvas/viewport.js";
import { HOST } from "../data/events.js";
import { firstAtLeast, gather, sumOf } from "../data/rows.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { Colouring } from "../ui/colouring.js";
import { noMatch, PYTHON_CHOICES, pythonMenu, segmented } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { counted, formatCount, formatNs } from "../ui/format.js";
import { ranking } from "../ui/ranked-bars.js";
import { TraceState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { TracksState } from "../canvas/timeline/tracks.js" */
/** @import { TimelineEvents } from "../data/timeline-events.js" */
/** @import { PythonFrames, TopTimes } from "../data/types.js" */

// Totals are computed and events are fetched only once the view has been still for this long.
const DEBOUNCE_MS = 80;
const PATH_CHOICES = [
  [false, "All", "Show every event alike"],
  [true, "Critical path", "Dim all that does not decide when a step is done"],
];

class TimelineView {
  /** @type {[string, string][]} */
  keys = [...TRACK_KEYS, ["[  ]", "Zoom to the previous or the next step. Also click it"]];
  /** Pressing Enter in the search box calls `searched.nextMatch`, which this class implements itself. */
  searched = this;
  viewport = new Viewport();
  totals = el("div", { className: "pv-range", hidden: true });
  note = el("p", "pv-note");
  pathNote = el("p", "pv-note");
  /** @type {Record<"lanes" | "bars" | "held" | "selected" | "range" | "memory", Memo<void>>} */
  #memos = {
    lanes: new Memo(),
    bars: new Memo(),
    held: new Memo(),
    selected: new Memo(),
    range: new Memo(),
    memory: new Memo(),
  };
  /** The ids and total time of the search's matches. @type {Memo<{ ids: Int32Array, totalNs: number }>} */
  #matches = new Memo();
  #moves = 0;
  /** Incremented when the timeline's rows are laid out again, which invalidates all cached bars. */
  #layouts = 0;

  /**
   * @param {Shell} shell
   * @param {{ python?: PythonFrames, step?: number | null, zoom?: [number, number], colourBy?: import("../ui/colouring.js").ColourBy,
   *   measures?: boolean, critical?: boolean, tracks?: TracksState }} saved
   */
  constructor(
    shell,
    { python = "user", step = null, zoom, colourBy, measures = false, critical = false, tracks: savedTracks },
  ) {
    const { info } = shell;
    this.shell = shell;
    this.trace = shell.shared(TraceState);
    this.python = python;
    this.critical = critical;
    this.colouring = new Colouring(shell, colourBy);
    const tracks = new Tracks(shell, this.viewport, this.colouring, info.steps);
    if (savedTracks) tracks.restore(savedTracks);
    tracks.dragMeasures = measures;
    this.tracks = tracks;
    this.ruler = new Ruler(tracks);
    this.memory = new MemoryTracks(shell, this.viewport);
    this.viewport.reset(...info.extents[python]);
    const first = info.steps.find((one) => one.step === step);
    if (first) this.viewport.show(first.startNs, first.endNs);
    if (zoom) this.viewport.show(...zoom);

    tracks.onPick = (id, reveals) =>
      this.trace.select({ by: "events", ids: id === null ? [] : [id] }, !reveals);
    tracks.onMeasure = () => {
      this.ruler.surface.invalidate();
      this.#syncSoon();
    };
    this.viewport.listeners.push(() => {
      if (this.#needsOtherPart()) this.#syncSoon();
    });
    /** @type {[boolean, string, string][]} */
    const drags = [
      [false, "Pan", "Dragging moves the view"],
      [true, "Measure", "Dragging gives the totals of a range"],
    ];
    this.frames = pythonMenu(info, python, (chosen) => {
      this.python = chosen;
      this.viewport.reset(...info.extents[chosen], true);
      shell.sync();
    });
    const toolbar = el(
      "div",
      "pv-toolbar",
      segmented("Dragging", drags, measures, (chosen) => {
        tracks.dragMeasures = chosen;
      }),
      this.frames,
      segmented("Events", /** @type {[boolean, string, string][]} */ (PATH_CHOICES), critical, (chosen) => {
        this.critical = chosen;
        shell.sync();
      }),
      this.colouring.element,
    );
    this.element = el("div", "pv-view", toolbar, this.ruler.surface.element, this.memory.surface.element);
    this.element.append(tracks.surface.element, this.pathNote, this.note, this.totals);
  }

  async sync() {
    const { shell, tracks } = this;
    const { engine } = this.trace;
    if (shell.shouldReveal) await this.#uncoverSelection();
    const { python } = this;
    await this.#memos.lanes.get(python, async () => {
      const { lanes, outline } = await shell.wait(engine.lanes(python));
      // The layout has changed, so clear the bars and arrows, which refer to the old rows.
      tracks.all.near = tracks.selected.whole = tracks.matching.whole = tracks.arrows = tracks.place = null;
      tracks.all.whole = outline;
      tracks.selected.near = null;
      this.#layouts += 1;
      tracks.setLanes(lanes);
      tracks.surface.invalidate();
    });
    await this.#memos.memory.get(null, async () => this.memory.show((await shell.table("levels")).tracks));
    await this.#memos.selected.get([this.#layouts, shell.selectionVersion], () =>
      this.#showSelection(python),
    );
    // Draw the loaded events first, since fetching more may have to wait for the kernel.
    await this.#showHeld(python);
    if (this.#needsOtherPart()) {
      await shell.wait(engine.parts.withRange(this.viewport.range));
      await this.#showHeld(python);
    }
    await this.#memos.range.get([python, tracks.range], () => this.#showTotals(python));
  }

  state() {
    const { python, tracks, viewport, colouring, critical } = this;
    return {
      python,
      zoom: viewport.range,
      colourBy: colouring.by,
      critical,
      measures: tracks.dragMeasures,
      tracks: tracks.state(),
    };
  }

  /**
   * Select the match after (1) or before (-1) the selection, wrapping round.
   * @param {number} direction
   */
  nextMatch(direction) {
    const ids = this.#matches.value?.ids ?? [];
    const here = this.trace.engine.selection?.ids[0] ?? -1;
    const next = direction > 0 ? firstAtLeast(ids, here + 1) : firstAtLeast(ids, here) - 1;
    if (ids.length) this.trace.select({ by: "events", ids: [ids[(next + ids.length) % ids.length]] });
  }

  /** Show more Python frames, if the selection's main event is one that is hidden. */
  async #uncoverSelection() {
    const { shell } = this;
    const { engine } = this.trace;
    const { selection } = engine;
    if (!selection?.rows.length || !shell.info.hasPython) return;
    const [row] =
      selection.leadId === undefined ? selection.rows : selection.events.rowsOf([selection.leadId]);
    for (const python of /** @type {PythonFrames[]} */ ([this.python, "user", "all"])) {
      if ((await shell.wait(engine.placed(selection.events, python))).rowOf[row] < 0) continue;
      if (python === this.python) return;
      this.python = python;
      this.frames.selectedIndex = PYTHON_CHOICES.findIndex(([one]) => one === python);
      return this.viewport.reset(...shell.info.extents[python], true);
    }
  }

  #syncSoon() {
    const turn = ++this.#moves;
    const rest = new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    this.shell.attempt(rest.then(() => turn === this.#moves && this.shell.sync()));
  }

  /** Whether to fetch detail: the merged bars are too coarse, and the events in view are few enough. */
  #needsOtherPart() {
    const { tracks, viewport } = this;
    return (
      tracks.all.isCoarse(viewport, tracks.surface.widthPx) && this.trace.engine.parts.canHold(viewport.range)
    );
  }

  /** @param {PythonFrames} python */
  async #showHeld(python) {
    const { shell, tracks } = this;
    const { engine } = this.trace;
    const events = await shell.wait(engine.parts.current());
    const placed = await shell.wait(engine.placed(events, python));
    await this.#memos.bars.get([this.#layouts, events.part], () => {
      tracks.all[shell.info.blocks ? "near" : "whole"] = placed.slices(events.where(() => true));
    });
    await this.#memos.held.get([this.#layouts, events.part, shell.selectionVersion], () => {
      // A selection made in Python may go beyond the loaded events, so find the bars of those loaded.
      const ids = shell.info.blocks && engine.selection?.ids;
      tracks.selected.near = ids ? placed.slices(events.rowsOf(ids)) : null;
    });
    await this.#showMatches(placed);
    this.colouring.update((by) => tracks.all.whole?.[by] ?? []);
    this.ruler.surface.invalidate();
    this.memory.surface.invalidate();
    await tracks.surface.drawn();
  }

  /** @param {TimelineEvents} placed */
  async #showMatches(placed) {
    const { shell, tracks } = this;
    const { events } = placed;
    const { id, durNs, words } = events.columns;
    /** @type {{ rows: Int32Array | null, note: string } | null} */
    const path = this.critical ? await shell.table("critical", events.part) : null;
    this.pathNote.textContent = path && !shell.search ? path.note : "";
    const question = [this.#layouts, events.part, shell.search, this.critical];
    const { ids, totalNs } = await this.#matches.get(question, () => {
      const rows = shell.search ? placed.matches((...texts) => shell.matches(...texts)) : new Int32Array();
      tracks.matching.whole = shell.search
        ? placed.slices(rows)
        : path?.rows
          ? placed.slices(path.rows)
          : null;
      // A label is drawn on the host and again on the GPU, and the two times must not be added.
      const onHost = rows.filter((row) => events.is(row, HOST));
      return {
        ids: gather(id, rows),
        totalNs: sumOf(durNs, events.outermost(onHost.length ? onHost : rows)),
      };
    });
    if (!shell.search) return;
    const selected = this.trace.engine.selection?.ids ?? [];
    const index = selected.length === 1 ? ids.indexOf(selected[0]) : -1;
    const place =
      index < 0 ? counted(ids.length, "match", "matches") : `${index + 1} of ${formatCount(ids.length)}`;
    const scope = shell.info.blocks ? ` in ${words}` : "";
    shell.showMatches(
      (ids.length ? `${place} · ${formatNs(totalNs)}` : noMatch(shell.info, this.python)) + scope,
    );
  }

  /** @param {PythonFrames} python */
  async #showSelection(python) {
    const { shell, tracks } = this;
    const { engine } = this.trace;
    const { selection } = engine;
    const placed = selection && (await shell.wait(engine.placed(selection.events, python)));
    const arrows = selection && placed ? placed.arrows(selection.rows, selection.leadId) : null;
    tracks.selected.whole = selection && placed ? placed.slices(selection.rows) : null;
    const place = arrows?.place ?? null;
    const step = shell.info.steps.find(
      ({ startNs, endNs }) => startNs === place?.startNs && endNs === place.endNs,
    );
    // A step holds every launch and link, so its arrows would say nothing.
    Object.assign(tracks, { arrows: step ? null : arrows, place });
    const drawn = arrows?.isLink.length ?? 0;
    this.note.textContent =
      arrows && !step && drawn < arrows.total
        ? `Of ${counted(arrows.total, "arrow")}, those to the ${drawn} longest events are drawn.`
        : "";
    if (selection && !tracks.place)
      this.note.textContent = "The selection is of Python frames that are hidden here.";
    if (!shell.shouldReveal) return;
    // A GPU may finish the step long after the host has.
    if (step) return tracks.zoomTo(step.startNs, Math.max(step.endNs, step.doneNs));
    if (place && selection?.leadId !== undefined) tracks.zoomTo(place.startNs, place.endNs, 1, false);
    tracks.revealSelection();
  }

  /** @param {PythonFrames} python */
  async #showTotals(python) {
    const { shell } = this;
    const [{ range }, { engine }] = [this.tracks, this.trace];
    this.totals.hidden = range === null;
    if (range === null) return;
    const part = engine.parts.canHold(range) ? await shell.wait(engine.parts.withRange(range)) : null;
    const sums = part && (await shell.wait(engine.placed(part, python))).totals(range);
    /** @type {(title: string, top: TopTimes) => HTMLElement | false} */
    const list = (title, { totalNs, names, labels, ns }) =>
      totalNs > 0 &&
      ranking(
        `${title}: ${formatNs(totalNs)}`,
        labels.map((label, row) => ({ label, name: names[row], parts: [[ns[row], "var(--pv-accent)"]] })),
      );
    fill(
      this.totals,
      el(
        "div",
        "pv-toolbar",
        el(
          "strong",
          {},
          `Range of ${formatNs(range[1] - range[0])}`,
          sums && `, ${counted(sums.events, "event")}`,
        ),
        el("button", { className: "pv-link", onclick: () => this.tracks.zoomTo(...range) }, "Zoom to it"),
        el("button", { className: "pv-link", onclick: () => this.tracks.measure(null) }, "Clear"),
      ),
      sums
        ? el("div", "pv-cards", list("Self time on the host", sums.host), list("Device work", sums.device))
        : el(
            "p",
            "pv-note",
            `It has more events than the view can hold. Use trace.select(between_ns=(${range.map(Math.round).join(", ")})).`,
          ),
    );
  }
}

declareTab("trace", "timeline", (shell, saved) => new TimelineView(shell, saved));
