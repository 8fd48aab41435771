/** @import { Lane } from "../types.js" */

export const ROW_PX = 16;
export const HEADING_PX = 19;
const FOLDED_PX = 7;
const GAP_PX = 4;

/** Where each lane and row of the timeline is, from the top of the picture. */
export class LaneLayout {
  /** @type {Lane[]} */
  lanes = [];
  /** @type {number[]} */
  topPx = [];
  heightPx = 0;
  /** By name, which outlasts a change of the frames shown. @type {Set<string>} */
  #folded = new Set();

  /** @param {Lane[]} lanes */
  set(lanes) {
    this.lanes = lanes;
    this.heightPx = 0;
    this.topPx = lanes.map((lane) => {
      const topPx = this.heightPx;
      this.heightPx += HEADING_PX + (this.isFolded(lane) ? FOLDED_PX : lane.rows * ROW_PX) + GAP_PX;
      return topPx;
    });
  }

  /** @param {Lane} lane */
  isFolded(lane) {
    return this.#folded.has(`${lane.group}/${lane.name}`);
  }

  /** @param {Lane} lane */
  toggle(lane) {
    this.#folded[this.isFolded(lane) ? "delete" : "add"](`${lane.group}/${lane.name}`);
    this.set(this.lanes);
  }

  /** @param {number} row */
  laneOf(row) {
    return this.lanes.findLastIndex((lane) => lane.firstRow <= row);
  }

  /**
   * The rows of a folded lane lie on top of each other.
   * @param {number} row
   */
  box(row, index = this.laneOf(row)) {
    const lane = this.lanes[index];
    const topPx = this.topPx[index] + HEADING_PX;
    if (this.isFolded(lane)) return { topPx, heightPx: FOLDED_PX };
    return { topPx: topPx + (row - lane.firstRow) * ROW_PX, heightPx: ROW_PX - 1 };
  }

  /**
   * The row at a height. On a heading or a folded lane, `folds` is the lane that a click would toggle.
   * @param {number} yPx
   * @returns {{ row: number, folds: Lane | null }}
   */
  at(yPx) {
    const index = this.topPx.findLastIndex((topPx) => topPx <= yPx);
    if (index < 0 || yPx >= this.heightPx) return { row: -1, folds: null };
    const lane = this.lanes[index];
    const offset = Math.floor((yPx - this.topPx[index] - HEADING_PX) / ROW_PX);
    if (offset < 0 || this.isFolded(lane)) return { row: -1, folds: lane };
    return { row: offset < lane.rows ? lane.firstRow + offset : -1, folds: null };
  }
}
