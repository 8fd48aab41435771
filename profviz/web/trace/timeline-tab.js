import { MemoryTracks } from "../canvas/timeline/memory-track.js";
import { Ruler } from "../canvas/timeline/ruler.js";
import { TRACK_KEYS } from "../canvas/timeline/track-keys.js";
import { Tracks } from "../canvas/timeline/tracks.js";
import { Viewport } from "../canvas/viewport.js";
import { Memo } from "../shell.js";
import { Colouring } from "../ui/colouring.js";
import { pythonMenu, segmented } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { counted, formatCount, formatNs } from "../ui/format.js";
import { ranking } from "../ui/ranking.js";

/** @import { Shell } from "../shell.js" */
/** @import { SliceLayer } from "../canvas/timeline/slice-layer.js" */
/** @import { PythonFrames, TopTimes } from "../types.js" */

// Detail is fetched once the view has rested this long.
const REST_MS = 80;

/** The Timeline tab. */
export class TimelineView {
  /** @type {[string, string][]} */
  keys = [...TRACK_KEYS, ["[  ]", "Zoom to the previous or the next step. Also click it"]];
  viewport = new Viewport();
  totals = el("div", { className: "pv-range", hidden: true });
  note = el("p", "pv-note");
  /** @type {Record<string, Memo<void>>} */
  #memos = { lanes: new Memo(), arrows: new Memo(), find: new Memo(), range: new Memo(), memory: new Memo() };
  #matchText = "";
  #restTimer = 0;
  #staysPut = false;

  /**
   * @param {Shell} shell
   * @param {{ python?: PythonFrames, step?: number | null, zoom?: [number, number] }} options
   */
  constructor(shell, { python = "user", step = null, zoom }) {
    const { info } = shell;
    this.shell = shell;
    this.python = python;
    this.colouring = new Colouring(shell);
    const tracks = new Tracks(shell, this.viewport, this.colouring, info.steps);
    this.tracks = tracks;
    this.ruler = new Ruler(tracks);
    this.memory = new MemoryTracks(shell, this.viewport);
    this.viewport.reset(...info.extents[python]);
    const first = info.steps.find((one) => one.step === step);
    if (first) this.viewport.show(first.startNs, first.endNs);
    if (zoom) this.viewport.show(...zoom);
    this.#staysPut = zoom !== undefined;

    tracks.onPick = (id, reveals) =>
      shell.select({ by: "events", ids: id === null ? [] : [id] }, reveals ? null : this);
    tracks.onMeasure = () => {
      this.ruler.surface.invalidate();
      this.#syncAtRest();
    };
    this.viewport.listeners.push(() => {
      const layers = [tracks.all, tracks.selected, tracks.matching];
      if (layers.some((layer) => layer.isCoarse(this.viewport, tracks.surface.widthPx))) this.#syncAtRest();
    });
    /** @type {[boolean, string, string][]} */
    const drags = [
      [false, "Pan", "Dragging moves the view"],
      [true, "Measure", "Dragging gives the totals of a range"],
    ];
    const toolbar = el(
      "div",
      "pv-toolbar",
      segmented("Dragging", drags, false, (measures) => {
        tracks.dragMeasures = measures;
      }),
      pythonMenu(info, python, (chosen) => {
        const { low, high, first, last } = this.viewport;
        this.python = chosen;
        this.viewport.reset(...info.extents[chosen]);
        if (high - low < last - first) this.viewport.show(low, high);
        shell.sync();
      }),
      this.colouring.element,
    );
    this.element = el("div", "pv-view", toolbar, this.ruler.surface.element, this.memory.surface.element);
    this.element.append(tracks.surface.element, this.note, this.totals);
  }

  async sync() {
    const { shell, tracks, python } = this;
    const { search, selectionVersion } = shell;
    await this.#memos.lanes.get(python, async () => {
      const { lanes } = await shell.ask("lanes", { python });
      // Bars and arrows of the old rows must never be drawn on the new ones.
      for (const layer of [tracks.all, tracks.selected, tracks.matching]) layer.clear();
      tracks.arrows = tracks.place = null;
      tracks.setLanes(lanes);
    });
    await Promise.all([
      this.#fetch(tracks.all, "all", python, null),
      this.#fetch(tracks.selected, "selection", python, selectionVersion),
      search ? this.#fetch(tracks.matching, "search", python, search) : tracks.matching.clear(),
      this.#memos.arrows.get([python, selectionVersion], () => this.#loadArrows(python)),
      this.#memos.find.get([python, search], () => (search ? this.#find(0) : undefined)),
      this.#memos.memory.get(null, async () => this.memory.show((await shell.ask("memory", {})).tracks)),
      this.#memos.range.get([python, tracks.range], () => this.#loadTotals(python)),
    ]);
    if (search) shell.showMatches(this.#matchText);
    this.colouring.update(tracks.all.whole?.phase ?? [], tracks.all.whole?.kind ?? []);
    this.ruler.surface.invalidate();
    this.memory.surface.invalidate();
    await tracks.surface.drawn();
  }

  state() {
    return { python: this.python, zoom: [this.viewport.low, this.viewport.high].map(Math.round) };
  }

  /** @param {number} direction */
  nextMatch(direction) {
    this.shell.attempt(this.#find(direction));
  }

  #syncAtRest() {
    clearTimeout(this.#restTimer);
    this.#restTimer = setTimeout(() => this.shell.sync(), REST_MS);
  }

  /**
   * @param {SliceLayer} slices
   * @param {string} layer
   * @param {PythonFrames} python
   * @param {string | number | null} subject
   */
  #fetch(slices, layer, python, subject) {
    const search = layer === "search" ? String(subject) : "";
    return slices.update(subject, this.viewport, this.tracks.surface.widthPx || 1000, (window, pixels) =>
      this.shell.ask("slices", { python, window, pixels, layer, search }),
    );
  }

  /** @param {PythonFrames} python */
  async #loadArrows(python) {
    const arrows = await this.shell.ask("arrows", { python });
    Object.assign(this.tracks, { arrows, place: arrows.place });
    const drawn = arrows.isLink.length;
    this.note.textContent =
      drawn < arrows.total
        ? `Of ${counted(arrows.total, "arrow")}, those to the ${drawn} longest events are drawn.`
        : "";
    if (this.shell.selectedIn !== this && !this.#staysPut) this.tracks.revealSelection();
    this.#staysPut = false;
  }

  /** @param {number} direction */
  async #find(direction) {
    const { shell, python } = this;
    const { count, totalNs, index, id } = await shell.ask("find", {
      python,
      search: shell.search,
      direction,
    });
    const place =
      index === null ? counted(count, "match", "matches") : `${index + 1} of ${formatCount(count)}`;
    this.#matchText = count ? `${place} · ${formatNs(totalNs)}` : "No match";
    if (id !== null) await shell.select({ by: "events", ids: [id] });
    if (direction) shell.showMatches(this.#matchText);
  }

  /** @param {PythonFrames} python */
  async #loadTotals(python) {
    const { range } = this.tracks;
    this.totals.hidden = range === null;
    if (range === null) return;
    const { events, host, device } = await this.shell.ask("range", { python, window: range });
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
        el("strong", {}, `Range of ${formatNs(range[1] - range[0])}, ${counted(events, "event")}`),
        el("button", { className: "pv-link", onclick: () => this.tracks.zoomTo(...range) }, "Zoom to it"),
        el("button", { className: "pv-link", onclick: () => this.tracks.measure(null) }, "Clear"),
      ),
      el("div", "pv-cards", list("Self time on the host", host), list("Device work", device)),
    );
  }
}
