import { barAt, eachVisible, firstAtLeast, paintRow, textWidth, writeLabel } from "../canvas/bars.js";
import { listen } from "../canvas/gestures.js";
import { Surface } from "../canvas/surface.js";
import { counted, formatNs, formatTick } from "../ui/format.js";
import { BOLD_FONT, FONT } from "../ui/theme.js";
import { drawArrows } from "./arrows.js";
import { HEADING_PX, LaneLayout, ROW_PX } from "./lane-layout.js";
import { SliceLayer } from "./slice-layer.js";

/** @import { Colouring } from "../ui/colouring.js" */
/** @import { Shell } from "../shell.js" */
/** @import { Point } from "../canvas/surface.js" */
/** @import { Arrows, Lane, Slices, Step } from "../types.js" */
/** @import { Viewport } from "../canvas/viewport.js" */

// Deeper rows add nothing that shows in a folded lane's strip.
const STRIP_ROWS = 8;

/** The lanes of a timeline: what is drawn, and what the pointer and the arrow keys do there. */
export class Tracks {
  layout = new LaneLayout();
  all = new SliceLayer();
  selected = new SliceLayer();
  matching = new SliceLayer();
  /** @type {Arrows | null} */
  arrows = null;
  /** The measured range. @type {[number, number] | null} */
  range = null;
  dragMeasures = false;
  /** @type {(id: number | null, reveals: boolean) => void} */
  onPick = () => {};
  onMeasure = () => {};

  /**
   * @param {Shell} shell
   * @param {Viewport} viewport
   * @param {Colouring} colouring
   * @param {Step[]} steps
   */
  constructor(shell, viewport, colouring, steps) {
    this.shell = shell;
    this.viewport = viewport;
    this.colouring = colouring;
    this.steps = steps;
    this.surface = new Surface("Timeline", (pen) => this.#draw(pen), shell.signal);
    viewport.listeners.push(() => this.surface.invalidate());
    listen(this.surface, viewport, {
      hover: (point, event) => {
        const hit = point && this.#hit(point);
        const isClickable = hit || (point && this.#place(point).folds);
        this.surface.canvas.style.cursor = this.dragMeasures
          ? "col-resize"
          : isClickable
            ? "pointer"
            : "grab";
        shell.tooltip.show(hit && this.#tip(hit.slices, hit.bar), event);
      },
      click: (point) => {
        const [hit, { folds }] = [this.#hit(point), this.#place(point)];
        if (folds) return this.fold(folds);
        if (!hit) this.measure(null);
        this.onPick(hit ? hit.slices.id[hit.bar] : null, false);
      },
      doubleClick: (point) => {
        const hit = this.#hit(point);
        if (hit) this.zoomTo(hit.slices.start[hit.bar], hit.slices.end[hit.bar]);
      },
      drag: (from, event) => (event.shiftKey !== this.dragMeasures ? this.measureFrom(from) : null),
      key: (key) => this.#onKey(key),
    });
  }

  /** @param {Lane[]} lanes */
  setLanes(lanes, mostPx = 520) {
    this.layout.set(lanes, mostPx);
    this.surface.fit(this.layout.heightPx, 140, mostPx);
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
  zoomTo(startNs, endNs, margin = 0.05) {
    const marginNs = Math.max(margin * (endNs - startNs), endNs > startNs ? 0 : 2000);
    this.viewport.glideTo(startNs - marginNs, endNs + marginNs);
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

  /** Bring the selection into view. One event is also made wide enough to see. */
  revealSelection() {
    const { viewport, layout } = this;
    if (!this.arrows?.place) return;
    const { row, startNs, endNs, count } = this.arrows.place;
    const lane = layout.laneOf(row);
    if (row - lane.firstRow >= layout.openRows(lane)) this.fold(lane);
    const { topPx } = layout.box(row);
    this.surface.reveal(topPx - HEADING_PX - ROW_PX, topPx + 3 * ROW_PX);
    const share = (endNs - startNs) / viewport.span;
    if (share < 0.004) this.zoomTo(startNs, endNs, count === 1 ? 6 : 1);
    else if (endNs < viewport.low || startNs > viewport.high)
      this.zoomTo(startNs, endNs, Math.max(0.05, (1 / share - 1) / 2));
  }

  /** @param {Point} point */
  #place({ yPx }) {
    return this.layout.at(yPx + this.surface.scrollPx);
  }

  /** @param {Point} point */
  #hit(point) {
    const slices = this.all.best(this.viewport);
    const bar = slices
      ? barAt(slices, this.#place(point).row, this.viewport, this.surface.widthPx, point.xPx)
      : -1;
    return slices && bar >= 0 ? { slices, bar } : null;
  }

  /**
   * @param {Slices} slices
   * @param {number} bar
   * @returns {import("../ui/tooltip.js").Tip}
   */
  #tip({ label, labels, names, start, end, count, phase, kind }, bar) {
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

  /** @param {string} key */
  #onKey(key) {
    const [place, slices, { viewport, layout }] = [this.arrows?.place, this.all.best(this.viewport), this];
    if (key === "f" && this.range) this.zoomTo(...this.range);
    else if (key === "f" && place) this.zoomTo(place.startNs, place.endNs);
    else if (key === "m" && place) this.measure([place.startNs, place.endNs]);
    else if (key === "c" && place) this.fold(layout.laneOf(place.row));
    else if (key === "Escape" && this.range) this.measure(null);
    else if (key.startsWith("Arrow") && slices) {
      const { rowStarts, start, end, id } = slices;
      const down = { ArrowUp: -1, ArrowDown: 1 }[key] ?? 0;
      const row = place ? place.row + down : 0;
      const [first, stop] = [rowStarts[row], rowStarts[row + 1]];
      if (stop === undefined || first === undefined) return true;
      const atNs = place?.startNs ?? viewport.low;
      let bar = Math.min(stop - 1, firstAtLeast(end, atNs + 1, first, stop));
      if (place && key === "ArrowLeft") bar = firstAtLeast(start, atNs, first, stop) - 1;
      if (place && key === "ArrowRight") bar = firstAtLeast(start, atNs + 1, first, stop);
      if (bar >= first && bar < stop) this.onPick(id[bar], true);
    } else return false;
    return true;
  }

  /** @param {CanvasRenderingContext2D} pen */
  #draw(pen) {
    const { viewport, layout } = this;
    const { widthPx, heightPx, scrollPx } = this.surface;
    const { colours } = this.shell.theme;
    const toPx = (/** @type {number} */ ns) => viewport.shareOf(ns) * widthPx;
    pen.fillStyle = colours.line;
    for (const { startNs, endNs } of this.steps) {
      if (toPx(endNs) - toPx(startNs) < 12 || endNs < viewport.low || startNs > viewport.high) continue;
      for (const ns of [startNs, endNs]) pen.fillRect(Math.round(toPx(ns)) - 1, 0, 1, heightPx);
    }
    pen.translate(0, -scrollPx);
    for (const [index, lane] of layout.lanes.entries()) {
      if (layout.topPx[index] > scrollPx + heightPx) break;
      this.#drawHeading(pen, lane, layout.topPx[index]);
      const rows = Math.min(lane.rows, layout.openRows(lane) + STRIP_ROWS);
      for (let row = lane.firstRow; row < lane.firstRow + rows; row++) {
        const box = { widthPx, ...layout.box(row, index) };
        if (box.topPx + ROW_PX > scrollPx && box.topPx < scrollPx + heightPx) this.#drawRow(pen, row, box);
      }
    }
    if (this.arrows) drawArrows(pen, this.arrows, layout, toPx, colours);
    if (this.range) {
      const [leftPx, rightPx] = this.range.map((ns) =>
        Math.round(Math.max(-2, Math.min(widthPx + 2, toPx(ns)))),
      );
      pen.fillStyle = `${colours.accent}24`;
      pen.fillRect(leftPx, scrollPx, rightPx - leftPx, heightPx);
      pen.fillStyle = colours.accent;
      for (const xPx of [leftPx, rightPx - 1]) pen.fillRect(xPx, scrollPx, 1, heightPx);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Lane} lane
   * @param {number} topPx
   */
  #drawHeading(pen, lane, topPx) {
    const { colours } = this.shell.theme;
    const middlePx = topPx + HEADING_PX / 2 - 1;
    pen.fillStyle = colours.panel;
    pen.fillRect(0, topPx, this.surface.widthPx, HEADING_PX - 2);
    pen.fillStyle = colours.muted;
    pen.beginPath();
    const folded = lane.rows - this.layout.openRows(lane);
    const corners = folded ? [6, -4, 11, 0, 6, 4] : [4, -2, 12, -2, 8, 3];
    for (let at = 0; at < 6; at += 2) pen.lineTo(corners[at], middlePx + corners[at + 1]);
    pen.fill();
    const [title, rest] = lane.isDevice ? [lane.group, lane.name] : [lane.name, lane.group];
    pen.font = BOLD_FONT;
    const titlePx = textWidth(pen, title);
    pen.fillStyle = colours.ink;
    pen.fillText(title, 18, middlePx);
    pen.font = FONT;
    pen.fillStyle = colours.muted;
    pen.fillText(folded ? `${rest} · ${counted(folded, "row")} folded` : rest, 26 + titlePx, middlePx);
  }

  /**
   * Search hits and the selection have passes of their own, since a pixel shows only its first bar.
   * @param {CanvasRenderingContext2D} pen
   * @param {number} row
   * @param {{ widthPx: number, topPx: number, heightPx: number }} box
   */
  #drawRow(pen, row, box) {
    const { viewport, colouring } = this;
    const { colours } = this.shell.theme;
    const [all, matching, selected] = [this.all, this.matching, this.selected].map((layer) =>
      layer.best(viewport),
    );
    for (const slices of [all, matching]) {
      if (!slices) continue;
      const { phase, kind, label, labels, start, end } = slices;
      const isFaded = matching !== null && slices === all;
      const colourOf = (/** @type {number} */ bar) =>
        isFaded ? colours.line : colouring.of(phase[bar], kind[bar]);
      paintRow(pen, slices, row, viewport, box, colourOf, (bar, leftPx, barPx) => {
        if (box.heightPx < ROW_PX - 1) return;
        pen.fillStyle = isFaded ? colours.muted : colours.ink;
        writeLabel(
          pen,
          labels[label[bar]],
          () => formatNs(end[bar] - start[bar]),
          leftPx,
          box.topPx + ROW_PX / 2,
          barPx,
        );
      });
    }
    if (!selected) return;
    pen.strokeStyle = pen.fillStyle = colours.ink;
    pen.lineWidth = 2;
    eachVisible(selected, row, viewport, box.widthPx, (_, leftPx, rightPx) => {
      if (rightPx - leftPx < 5) pen.fillRect(leftPx, box.topPx, rightPx - leftPx, box.heightPx);
      else pen.strokeRect(leftPx + 1, box.topPx + 1, rightPx - leftPx - 3, box.heightPx - 2);
    });
  }
}
