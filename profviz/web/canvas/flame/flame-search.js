import { outermost } from "./flame-layout.js";

/** @import { Shell } from "../../shell.js" */

/** Finds the nodes of a flame graph that match the search box, and steps through them. */
export class FlameSearch {
  /** The matching nodes that have no matching ancestor, widest first. @type {number[]} */
  nodes = [];

  /**
   * @param {{ focus: number }} graph
   * @param {(node: number) => void} pick
   */
  constructor(graph, pick) {
    this.graph = graph;
    this.pick = pick;
  }

  /**
   * @param {Shell} shell
   * @param {{ parent: Int32Array, label: Int32Array, names: string[], labels: string[] }} tree
   * @param {Float64Array} total
   * @param {string[][]} [aliases] For each label, other names that it is found by.
   * @returns {((node: number) => boolean) | null} A test for matching nodes, or null if there is no search.
   */
  update(shell, { parent, label, names, labels }, total, aliases = []) {
    this.nodes = [];
    if (!shell.search) return null;
    const matching = names.map((name, at) => shell.matches(name, labels[at], ...(aliases[at] ?? [])));
    const isMatch = (/** @type {number} */ node) => node > 0 && matching[label[node]];
    this.nodes = outermost({ parent, total }, isMatch);
    return isMatch;
  }

  /** @param {Float64Array} total */
  sum(total) {
    return this.nodes.reduce((sum, node) => sum + total[node], 0);
  }

  /** @param {number} direction 1 for the match after the zoomed node, -1 for the one before. Wraps around. */
  nextMatch(direction) {
    const here = this.nodes.indexOf(this.graph.focus);
    const next = this.nodes.at((here < 0 ? Math.min(direction, 0) : here + direction) % this.nodes.length);
    if (this.nodes.length && next !== undefined) this.pick(next);
  }
}
