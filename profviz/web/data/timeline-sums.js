// The timeline's answers. views/explorer/timeline.py is its twin, under a parity test.

import { firstAtLeast } from "../canvas/bars.js";
import { sumOf } from "./describe.js";
import { distinct, NESTED, WORK } from "./events.js";

/** @import { Arrows, Lane, RangeTotals, Slices, TopTimes } from "../types.js" */
/** @import { Events } from "./events.js" */

const MAX_ARROWS = 300;
const TOP = 6;

export class EmbeddedTimeline {
  /**
   * @param {{ lanes: Lane[], rowOf: Int32Array }} layout
   * @param {Events} events
   */
  constructor({ lanes, rowOf }, events) {
    this.lanes = lanes;
    this.rowOf = rowOf;
    this.events = events;
  }

  /** @param {string} search */
  matches(search) {
    const { index, names } = this.events.columns.name;
    const matching = names.map((name) => name.toLowerCase().includes(search));
    return this.events.where((row) => this.rowOf[row] >= 0 && matching[index[row]]);
  }

  /**
   * Every bar is at hand, so none is merged.
   * @param {number[]} rows
   * @param {number[]} window
   * @returns {Slices}
   */
  slices(rows, [low, high]) {
    const { rowOf } = this;
    const { id, startNs, name, kind, phase } = this.events.columns;
    const shown = rows.filter((row) => rowOf[row] >= 0).sort((one, other) => rowOf[one] - rowOf[other]);
    const heights = shown.map((row) => rowOf[row]);
    const count = this.lanes.reduce((sum, lane) => sum + lane.rows, 0);
    const pick = (/** @type {ArrayLike<number>} */ column) => shown.map((row) => column[row]);
    return {
      ...{ window: [low, high], stepNs: 0, names: name.names, labels: name.labels },
      rowStarts: Int32Array.from({ length: count + 1 }, (_, row) => firstAtLeast(heights, row)),
      id: Int32Array.from(pick(id)),
      start: Float64Array.from(pick(startNs)),
      end: Float64Array.from(pick(this.events.endNs)),
      count: new Int32Array(shown.length).fill(1),
      label: Int32Array.from(pick(name.index)),
      kind: Int8Array.from(pick(kind)),
      phase: Int8Array.from(pick(phase)),
    };
  }

  /**
   * @param {number[]} selection
   * @returns {Arrows}
   */
  arrows(selection) {
    const { events, rowOf } = this;
    const { startNs, durNs } = events.columns;
    const caused = distinct([
      ...events.effects(selection),
      ...selection.filter((row) => events.cause[row] >= 0),
    ]);
    const all = [
      ...events.linksOf(selection).map(({ forward, node }) => ({ tail: forward, head: node, isLink: 1 })),
      ...caused.map((head) => ({ tail: events.cause[head], head, isLink: 0 })),
    ].filter(({ tail, head }) => rowOf[tail] >= 0 && rowOf[head] >= 0);
    const drawn = all.sort((one, other) => durNs[other.head] - durNs[one.head]).slice(0, MAX_ARROWS);
    const shown = selection.filter((row) => rowOf[row] >= 0);
    const endNs = shown.reduce((last, row) => Math.max(last, events.endNs[row]), 0);
    return {
      tailRow: Int32Array.from(drawn, ({ tail }) => rowOf[tail]),
      tailNs: Float64Array.from(drawn, ({ tail }) => startNs[tail]),
      headRow: Int32Array.from(drawn, ({ head }) => rowOf[head]),
      headNs: Float64Array.from(drawn, ({ head }) => startNs[head]),
      isLink: Uint8Array.from(drawn, ({ isLink }) => isLink),
      total: all.length,
      place: shown.length
        ? { row: rowOf[shown[0]], startNs: startNs[shown[0]], endNs, count: shown.length }
        : null,
    };
  }

  /**
   * @param {number[]} selection
   * @param {string} search
   * @param {number} direction
   */
  find(selection, search, direction) {
    const { id, durNs } = this.events.columns;
    const matches = this.matches(search);
    const here = selection[0] ?? -1;
    const next = direction > 0 ? firstAtLeast(matches, here + 1) : firstAtLeast(matches, here) - 1;
    const index = matches.length && direction ? (next + matches.length) % matches.length : null;
    const totalNs = sumOf(durNs, this.events.outermost(matches));
    return { count: matches.length, totalNs, index, id: index === null ? null : id[matches[index]] };
  }

  /**
   * @param {number[]} window
   * @returns {RangeTotals}
   */
  totals(window) {
    const { events } = this;
    const { startNs, lane } = events.columns;
    const [low, high] = window.map(Math.round);
    const rows = events.where(
      (row) => this.rowOf[row] >= 0 && startNs[row] < high && events.endNs[row] > low,
    );
    const clipped = (/** @type {number} */ ns) => Math.max(low, Math.min(high, ns));
    /** @type {[row: number, ns: number][]} */
    const pieces = [];
    // Each instant of a lane belongs to the last-started span that is still open.
    for (const spans of Map.groupBy(
      rows.filter((row) => events.is(row, NESTED)),
      (row) => lane[row],
    ).values()) {
      /** @type {number[]} */
      const open = [];
      let nowNs = low;
      for (const next of [...spans, -1]) {
        const untilNs = next < 0 ? high : clipped(startNs[next]);
        while (open.length && nowNs < untilNs) {
          const owner = open[open.length - 1];
          const endNs = Math.min(untilNs, events.endNs[owner]);
          if (endNs > nowNs) pieces.push([owner, endNs - nowNs]);
          nowNs = Math.max(nowNs, endNs);
          if (events.endNs[owner] <= untilNs) open.pop();
        }
        nowNs = untilNs;
        open.push(next);
      }
    }
    const work = rows.filter((row) => events.is(row, WORK));
    const device = this.#top(work.map((row) => [row, clipped(events.endNs[row]) - clipped(startNs[row])]));
    return { events: rows.length, host: this.#top(pieces), device };
  }

  /**
   * @param {[row: number, ns: number][]} pieces
   * @returns {TopTimes}
   */
  #top(pieces) {
    const groups = Map.groupBy(pieces, ([row]) => this.events.text(row, "key").name).values();
    const sums = [...groups].map((group) => ({
      ...this.events.text(group[0][0], "key"),
      ns: group.reduce((sum, [, ns]) => sum + ns, 0),
    }));
    const top = sums
      .filter(({ ns }) => ns > 0)
      .sort((one, other) => other.ns - one.ns)
      .slice(0, TOP);
    return {
      totalNs: sums.reduce((sum, { ns }) => sum + ns, 0),
      names: top.map(({ name }) => name),
      labels: top.map(({ label }) => label),
      ns: Float64Array.from(top, ({ ns }) => ns),
    };
  }
}
