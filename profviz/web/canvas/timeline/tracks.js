import { counted, formatNs, formatTick } from "../../ui/format.js";
import { barAt } from "../bars.js";
import { listen } from "../gestures.js";
import { Surface } from "../surface.js";
import { SliceLayer } from "./bar-detail-levels.js";
import { drawTracks } from "./draw-tracks.js";
import { HEADING_PX, LaneLayout, ROW_PX } from "./lane-layout.js";
import { onTrackKey } from "./track-keys.js";

/** @import { Colouring } from "../../ui/colouring.js" */
/** @import { Shell } from "../../shell.js" */
/** @import { Point } from "../surface.js" */
/** @import { Arrows, Lane, Place, Slices, Step } from "../../data/types.js" */
/** @import { Viewport } from "../viewport.js" */

/** @typedef {{ open: [lane: string, isOpen: boolean][], range: [number, number] | null, scrollPx: number }} TracksState */

/** The canvas of a timeline's threads and streams, with their bars and mouse handling. */
export class Tracks {
  layout = new LaneLayout();
  all = new SliceLayer();
  selected = new SliceLayer();
  matching = new SliceLayer();
  /** @type {Arrows | null} */
  arrows = null;
  /** The row and time range of the selected events. @type {Place | null} */
  place = null;
  /** The time range that the user dragged out to measure. @type {[number, number] | null} */
  range = null;
  dragMeasures = false;
  /** A restored scroll position. `setLanes` applies it, since an empty canvas can't be scrolled. */
  savedScrollPx = 0;
  /** @type {(id: number | null, reveals: boolean) => void} */
  onPick = () => {};
  onMeasure = () => {};

  /**
   * @param {Shell} shell
   * @param {Viewport} viewport
   * @param {Colouring} colouring
   * @param {Step[]} steps
   */
  constructor(shell, viewport, colouring, steps, label = "Timeline") {
    this.shell = shell;
    this.viewport = viewport;
    this.colouring = colouring;
    this.steps = steps;
    this.surface = new Surface(label, (ctx) => drawTracks(ctx, this), shell.signal);
    listen(this.surface, viewport, {
      hover: (point, event) => {
        const hit = point && this.#hit(point);
        const isClickable = hit || (point && this.#under(point).folds);
        this.surface.canvas.style.cursor = this.dragMeasures
          ? "col-resize"
          : isClickable
            ? "pointer"
            : "grab";
        shell.tooltip.show(hit && this.tip(hit.slices, hit.bar), event);
      },
      click: (point) => {
        const [hit, { folds }] = [this.#hit(point), this.#under(point)];
        if (folds) return this.fold(folds);
        if (!hit) this.measure(null);
        this.onPick(hit ? hit.slices.id[hit.bar] : null, false);
      },
      doubleClick: (point) => {
        const hit = this.#hit(point);
        if (hit) this.zoomTo(hit.slices.start[hit.bar], hit.slices.end[hit.bar]);
      },
      drag: (from, event) => (event.shiftKey !== this.dragMeasures ? this.measureFrom(from) : null),
      key: (key, event) => onTrackKey(this, key, event.shiftKey),
      anchor: () => (this.place ? viewport.shareOf((this.place.startNs + this.place.endNs) / 2) : 0.5),
    });
  }

  /** @returns {TracksState} */
  state() {
    return { open: [...this.layout.isOpen], range: this.range, scrollPx: this.surface.scrollPx };
  }

  /**
   * Restore a saved state. Call this before `setLanes`, which applies the scroll position.
   * @param {TracksState} saved
   */
  restore({ open, range, scrollPx }) {
    this.layout.isOpen = new Map(open);
    this.range = range;
    this.savedScrollPx = scrollPx;
  }

  /**
   * @param {Lane[]} lanes
   * @param {number} wantedPx The height for which host rows are collapsed.
   * @param {number} maxPx The height from which the lanes scroll.
   */
  setLanes(lanes, wantedPx = 520, maxPx = wantedPx) {
    this.surface.fit(this.layout.set(lanes, wantedPx), 80, maxPx);
    this.surface.setContent(this.layout.heightPx);
    if (this.savedScrollPx) this.surface.scrollTo(this.savedScrollPx);
    this.savedScrollPx = 0;
  }

  /** @param {Lane} lane */
  fold(lane) {
    this.layout.toggle(lane);
    this.surface.setContent(this.layout.heightPx);
    this.surface.invalidate();
  }

  /**
   * @param {number} startNs
   * @param {number} endNs
   */
  zoomTo(startNs, endNs, margin = 0.05, animates = true) {
    const marginNs = Math.max(margin * (endNs - startNs), endNs > startNs ? 0 : 2000);
    this.viewport[animates ? "animateTo" : "show"](startNs - marginNs, endNs + marginNs);
  }

  /** @param {[number, number] | null} range */
  measure(range) {
    this.range = range;
    this.surface.invalidate();
    this.onMeasure();
  }

  /** @param {Point} from */
  measureFrom(from) {
    const at = (/** @type {Point} */ { xPx }) =>
      this.viewport.at(Math.max(0, Math.min(1, xPx / this.surface.widthPx)));
    const fromNs = at(from);
    return (/** @type {Point} */ to) => this.measure([Math.min(fromNs, at(to)), Math.max(fromNs, at(to))]);
  }

  /** Scroll to the selected events, and zoom in if they are too narrow to see. */
  revealSelection(animates = true) {
    const { viewport, layout } = this;
    if (!this.place) return;
    const { row, startNs, endNs, count } = this.place;
    const lane = layout.laneOf(row);
    if (row - lane.firstRow >= layout.openRows(lane)) this.fold(lane);
    const { topPx } = layout.box(row);
    this.surface.reveal(topPx - HEADING_PX - ROW_PX, topPx + 3 * ROW_PX);
    const share = (endNs - startNs) / viewport.span;
    if (share < 0.004) this.zoomTo(startNs, endNs, count === 1 ? 6 : 1, animates);
    else if (endNs < viewport.low || startNs > viewport.high)
      this.zoomTo(startNs, endNs, Math.max(0.05, (1 / share - 1) / 2), animates);
  }

  /** @param {Point} point */
  #under({ yPx }) {
    return this.layout.at(yPx + this.surface.scrollPx);
  }

  /** @param {Point} point */
  #hit(point) {
    const slices = this.all.best(this.viewport);
    const bar = slices
      ? barAt(slices, this.#under(point).row, this.viewport, this.surface.widthPx, point.xPx)
      : -1;
    return slices && bar >= 0 ? { slices, bar } : null;
  }

  /**
   * @param {Slices} slices
   * @param {number} bar
   * @returns {import("../../ui/tooltip.js").Tip}
   */
  tip({ label, labels, names, start, end, count, phase, kind }, bar) {
    const { phases, kinds } = this.shell.info;
    const isMerged = count[bar] > 1;
    return {
      title: labels[label[bar]],
      name: names[label[bar]],
      rows: [
        !isMerged && ["Duration", formatNs(end[bar] - start[bar])],
        ["Start", formatTick(start[bar], 1000, 1e7)],
        ["Phase", phases[phase[bar]].name],
        ["Kind", kinds[kind[bar]].name],
      ],
      hint: isMerged ? `And ${counted(count[bar] - 1, "more event")} here. Zoom in to part them.` : undefined,
    };
  }
}
