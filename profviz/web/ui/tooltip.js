import { el, fill } from "./dom.js";

const OFFSET_PX = 14;
const MAX_NAME_LENGTH = 360;

/** @typedef {{ title: string, name?: string, rows: ([string, string] | false)[], hint?: string }} Tip */

export class Tooltip {
  element = el("div", { className: "pv-tooltip", hidden: true, role: "tooltip" });

  /**
   * @param {Tip | null} tip
   * @param {{ clientX: number, clientY: number }} pointer
   */
  show(tip, pointer) {
    const { element } = this;
    element.hidden = tip === null;
    if (tip === null || element.parentElement === null) return;
    const name = tip.name === tip.title ? "" : (tip.name ?? "");
    fill(
      element,
      el("strong", {}, tip.title),
      name &&
        el("div", "pv-name", name.length > MAX_NAME_LENGTH ? `${name.slice(0, MAX_NAME_LENGTH)}…` : name),
      pairs(tip.rows.filter((row) => row !== false)),
      tip.hint && el("div", "pv-muted", tip.hint),
    );
    // It stays inside the explorer, since the notebook clips whatever leaves a cell's output.
    const room = element.parentElement.getBoundingClientRect();
    /** @type {(atPx: number, sizePx: number, roomPx: number) => string} */
    const place = (atPx, sizePx, roomPx) =>
      `${Math.max(0, atPx + OFFSET_PX + sizePx < roomPx ? atPx + OFFSET_PX : atPx - OFFSET_PX - sizePx)}px`;
    element.style.left = place(pointer.clientX - room.left, element.offsetWidth, room.width);
    element.style.top = place(pointer.clientY - room.top, element.offsetHeight, room.height);
  }

  hide() {
    this.element.hidden = true;
  }
}

/**
 * A two-column list.
 * @param {[string, string][]} rows
 */
export function pairs(rows) {
  return el("dl", "pv-pairs", ...rows.flatMap(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]));
}
