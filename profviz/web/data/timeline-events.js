// Lays the loaded events out on the timeline: bars, arrows, search matches, and the totals of a range.

import { HOST, MODULE_CALL, NESTED, WORK } from "./events.js";
import { effects, linksOf } from "./related-events.js";
import { distinct, gather } from "./rows.js";

/** @import { Events } from "./events.js" */
/** @import { Rows } from "./rows.js" */
/** @import { Arrows, RangeTotals, Slices, TopTimes } from "./types.js" */

// More arrows than this would hide the timeline, and could not be followed.
const MAX_ARROWS = 24;
const TOP = 6;

export class TimelineEvents {
  /**
   * @param {Events} events
   * @param {Int32Array} rowOf Each event's row on the timeline; -1 if it is hidden.
   * @param {number} rowCount
   */
  constructor(events, rowOf, rowCount) {
    this.events = events;
    this.rowOf = rowOf;
    this.rowCount = rowCount;
  }

  /** @param {(...texts: string[]) => boolean} test */
  matches(test) {
    const { events } = this;
    const { index, names, labels } = events.columns.name;
    const matching = names.map((name, at) => test(name, labels[at]));
    const modules = events.columns.moduleSearch.map((text) => test(text));
    return events.where(
      (row) =>
        this.rowOf[row] >= 0 &&
        (matching[index[row]] || (events.is(row, MODULE_CALL) && modules[events.module[row]])),
    );
  }

  /**
   * @param {Rows} rows
   * @returns {Slices}
   */
  slices(rows) {
    const { rowOf, events } = this;
    const { id, startNs, name, window } = events.columns;
    // Group the bars by timeline row with a counting sort, which is stable and so keeps them in time order.
    const rowStarts = new Int32Array(this.rowCount + 1);
    for (const row of rows) if (rowOf[row] >= 0) rowStarts[rowOf[row] + 1] += 1;
    for (let row = 0; row < this.rowCount; row++) rowStarts[row + 1] += rowStarts[row];
    const [order, next] = [new Int32Array(rowStarts[this.rowCount]), rowStarts.slice()];
    for (const row of rows) if (rowOf[row] >= 0) order[next[rowOf[row]]++] = row;
    return {
      ...{ window, stepNs: 0, names: name.names, labels: name.labels, rowStarts },
      id: gather(id, order),
      start: gather(startNs, order),
      end: gather(events.endNs, order),
      count: new Int32Array(order.length).fill(1),
      label: gather(name.index, order),
      category: gather(events.category, order),
      kind: gather(events.kind, order),
      phase: gather(events.phase, order),
    };
  }

  /**
   * @param {Rows} selection
   * @param {number} [leadId] The event to zoom to. By default, the zoom covers all of them.
   * @returns {Arrows}
   */
  arrows(selection, leadId) {
    const { events, rowOf } = this;
    const { startNs, durNs, links } = events.columns;
    const caused = distinct(
      effects(events, selection, WORK | HOST),
      selection.filter((row) => events.cause[row] >= 0),
    );
    const all = [
      ...Array.from(linksOf(events, selection), (link) => {
        return { tail: links.forward[link], head: links.node[link], isLink: 1 };
      }),
      ...Array.from(caused, (head) => ({ tail: events.cause[head], head, isLink: 0 })),
    ].filter(({ tail, head }) => rowOf[tail] >= 0 && rowOf[head] >= 0);
    const drawn = all.sort((one, other) => durNs[other.head] - durNs[one.head]).slice(0, MAX_ARROWS);
    const shown = (leadId === undefined ? selection : events.rowsOf([leadId])).filter(
      (row) => rowOf[row] >= 0,
    );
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
   * Sum each op's self time within a time range. A span that crosses the range's edge counts only in part.
   * @param {number[]} range
   * @returns {RangeTotals}
   */
  totals(range) {
    const { events } = this;
    const { startNs, lane, key } = events.columns;
    const [low, high] = range.map(Math.round);
    const rows = events.where(
      (row) => this.rowOf[row] >= 0 && startNs[row] < high && events.endNs[row] > low,
    );
    const [host, device] = [new Float64Array(key.names.length), new Float64Array(key.names.length)];
    /** @type {Map<number, { open: number[], nowNs: number }>} */
    const lanes = new Map();

    /**
     * Advance one thread's clock to `untilNs`, adding the time to the innermost span that is running.
     * @type {(state: { open: number[], nowNs: number }, untilNs: number) => void}
     */
    const advance = (state, untilNs) => {
      const { open } = state;
      while (open.length && state.nowNs < untilNs) {
        const owner = open[open.length - 1];
        const endNs = Math.max(state.nowNs, Math.min(untilNs, events.endNs[owner]));
        host[events.textIndex(owner, "key")] += endNs - state.nowNs;
        state.nowNs = endNs;
        if (events.endNs[owner] <= untilNs) open.pop();
      }
      state.nowNs = untilNs;
    };
    for (const row of rows) {
      const fromNs = Math.max(low, startNs[row]);
      if (events.is(row, WORK))
        device[events.textIndex(row, "key")] += Math.min(high, events.endNs[row]) - fromNs;
      if (!events.is(row, NESTED)) continue;
      const state = lanes.get(lane[row]) ?? { open: [], nowNs: low };
      lanes.set(lane[row], state);
      advance(state, fromNs);
      state.open.push(row);
    }
    for (const state of lanes.values()) advance(state, high);
    return { events: rows.length, host: this.#top(host), device: this.#top(device) };
  }

  /**
   * @param {Float64Array} byKey
   * @returns {TopTimes}
   */
  #top(byKey) {
    const { names, labels } = this.events.columns.key;
    const top = [...byKey.keys()]
      .filter((key) => byKey[key] > 0)
      .sort((one, other) => byKey[other] - byKey[one])
      .slice(0, TOP);
    return {
      totalNs: byKey.reduce((sum, ns) => sum + ns, 0),
      names: top.map((key) => names[key]),
      labels: top.map((key) => labels[key]),
      ns: Float64Array.from(top, (key) => byKey[key]),
    };
  }
}
