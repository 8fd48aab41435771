// The flame graph's answers, summed from the embedded cells.

import { totals } from "../canvas/flame/flame-layout.js";
import { BACKWARD, FORWARD, GROUP, MODULE, OTHER } from "../codes.js";

/** @import { FlameOptions, FlameTree } from "../types.js" */
/** @import { Events } from "./events.js" */
/** @import { FlameCells } from "./types.js" */

// As in tables/calltree.py and views/explorer/flame.py.
const MAX_CALLERS = 64;
const MAINLY = 0.9;

export class SummedFlame {
  /**
   * @param {FlameCells} flame
   * @param {FlameOptions} options
   * @param {Events} events
   */
  constructor(flame, options, events) {
    this.flame = flame;
    this.options = options;
    this.events = events;
    const { cells, amounts } = flame;
    const chosen = [...cells.node.keys()].filter((cell) => this.#isShown(cells.step[cell], cells.lane[cell]));
    const costly = new Set(
      chosen.filter((cell) => amounts[options.metric][cell]).map((cell) => cells.node[cell]),
    );
    const { parent, label, moved } =
      options.layout === "bottom-up"
        ? invert(flame, costly)
        : { ...flame, moved: Int32Array.from(flame.parent.keys()) };
    /** Where each node of the embedded tree has its own cost in this one. */
    this.moved = moved;
    /** @type {(column: Float64Array, phase?: number) => Float64Array} */
    const sum = (column, phase) => {
      const own = new Float64Array(parent.length);
      for (const cell of chosen)
        if ((phase ?? cells.phase[cell]) === cells.phase[cell]) own[moved[cells.node[cell]]] += column[cell];
      return own;
    };
    const byPhase = Array.from({ length: OTHER + 1 }, (_, phase) =>
      totals(parent, sum(amounts[options.metric], phase)),
    );
    const phase = Int8Array.from(parent, (_, node) => {
      const parts = byPhase.map((total) => total[node]);
      const most = Math.max(...parts);
      return most <
        MAINLY *
          Math.max(
            1,
            parts.reduce((whole, part) => whole + part),
          )
        ? OTHER
        : parts.indexOf(most);
    });
    const own = /** @type {FlameTree["own"]} */ (
      Object.fromEntries(Object.entries(amounts).map(([metric, column]) => [metric, sum(column)]))
    );
    const { names, labels, kinds, folded } = flame;
    /** @type {FlameTree} */
    this.tree = {
      parent,
      label,
      names,
      labels,
      kinds,
      folded,
      phase,
      own,
      forward: byPhase[FORWARD],
      backward: byPhase[BACKWARD],
    };
  }

  /**
   * The events that a frame stands for.
   * @param {number} node
   */
  rows(node) {
    const { events, options } = this;
    const { parent, label, names, kinds } = this.tree;
    const isBottomUp = options.layout === "bottom-up";
    if (kinds[label[node]] === MODULE) {
      return events
        .ofModule(names[label[node]])
        .filter((row) => (options.step ?? events.columns.step[row]) === events.columns.step[row]);
    }
    if (node === 0 || (kinds[label[node]] === GROUP && !isBottomUp)) return [];
    const under = new Uint8Array(parent.length);
    for (const [one, above] of parent.entries())
      under[one] = Number(one === node || (isBottomUp && under[above]));
    return events.where((row) => under[this.#nodeOf(row)]);
  }

  /** @param {number[]} selection */
  marks(selection) {
    const { parent } = this.tree;
    const marked = new Uint8Array(parent.length);
    for (const row of selection) {
      let node = this.#nodeOf(row);
      while (this.options.layout === "bottom-up" && parent[node] > 0) node = parent[node];
      if (node >= 0) marked[node] = 1;
    }
    return { marked };
  }

  /** @param {number} row */
  #nodeOf(row) {
    // An event of no step, such as a frame around the loop, has time in every step.
    const step = this.events.columns.step[row] < 0 ? this.options.step : this.events.columns.step[row];
    return this.#isShown(step, this.flame.laneOf[row]) ? (this.moved[this.flame.nodeOf[row]] ?? -1) : -1;
  }

  /**
   * @param {number | null} step
   * @param {number} lane
   */
  #isShown(step, lane) {
    return (this.options.step ?? step) === step && (this.options.lane ?? lane) === lane;
  }
}

/**
 * Functions under the root, and under each its callers.
 * @param {FlameCells} flame
 * @param {Set<number>} costly The nodes that have a cost of their own.
 */
function invert(flame, costly) {
  const [parent, label] = [[-1], [flame.label[0]]];
  const moved = new Int32Array(flame.parent.length).fill(-1).fill(0, 0, 1);
  /** @type {Map<number, number>} */
  const known = new Map();
  for (const node of costly) {
    let end = 0;
    for (
      let [at, depth] = [node, 0];
      at > 0 && depth < MAX_CALLERS;
      [at, depth] = [flame.parent[at], depth + 1]
    ) {
      const key = end * flame.names.length + flame.label[at];
      if (!known.has(key)) {
        known.set(key, parent.length);
        parent.push(end);
        label.push(flame.label[at]);
      }
      end = known.get(key) ?? 0;
    }
    moved[node] = end;
  }
  return { parent: Int32Array.from(parent), label: Int32Array.from(label), moved };
}
