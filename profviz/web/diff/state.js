import { totals } from "../canvas/flame/flame-layout.js";
import { formatBytes, formatCount, formatNs, formatRatio } from "../ui/format.js";

/** @import { Shell } from "../shell.js" */
/** @import { DiffInfo, DiffTree } from "./types.js" */
/** @typedef {DiffTree & { metric: string, total: Float64Array[] }} Tree */

/** What the views of one diff share: the metric, the united tree, and the nodes that the table marks. */
export class DiffState {
  /** @type {number[]} */
  marked = [];
  /** Rises whenever `marked` changes. */
  markVersion = 0;
  /** @type {Map<string, Promise<Tree>>} */
  #trees = new Map();

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
    this.info = /** @type {DiffInfo} */ (/** @type {unknown} */ (shell.info));
    /** @type {{ by: string, metric: string, row?: number }} */
    this.options = { by: this.info.groupings[0], metric: this.info.metrics[0].name, ...shell.options.table };
    shell.options.table = this.options;
  }

  tree() {
    const { metric } = this.options;
    const tree =
      this.#trees.get(metric) ??
      this.shell.askOther("tree", { metric }).then((/** @type {DiffTree} */ answer) => {
        return { ...answer, metric, total: answer.own.map((own) => totals(answer.parent, own)) };
      });
    this.#trees.set(metric, tree);
    return tree;
  }

  /** @param {number[]} nodes */
  mark(nodes) {
    this.marked = nodes;
    this.markVersion += 1;
    this.shell.sync();
  }

  /**
   * @param {number} value
   * @param {string} metric
   */
  amount(value, metric, signed = false) {
    const isTime = this.info.metrics.find(({ name }) => name === metric)?.isTime;
    const format = isTime ? formatNs : metric === "bytes" ? formatBytes : formatCount;
    return (signed && value > 0 ? "+" : "") + format(value);
  }

  /**
   * Red for more and blue for less. A change that may be noise is faint.
   * @param {number} delta
   * @param {number} verdict
   */
  colour(delta, verdict) {
    const isDecided = !["same", "unclear"].includes(this.info.verdicts[verdict]);
    return this.shell.theme.pick(
      delta > 0 ? this.info.slower : this.info.faster,
      isDecided ? 1 : this.shell.theme.isDark ? 0.55 : 0.4,
    );
  }

  /** @returns {[string, string][]} */
  legend() {
    const unclear = this.info.verdicts.indexOf("unclear");
    return [
      ["slower or added", this.colour(1, 0)],
      ["faster or removed", this.colour(-1, 0)],
      ["faint: may be noise", this.colour(1, unclear)],
    ];
  }

  /**
   * @param {Tree} tree
   * @param {number} node
   * @returns {import("../ui/tooltip.js").Tip}
   */
  tip({ label, labels, names, total, verdict, metric }, node) {
    const [before, after] = total.map((side) => side[node]);
    const ratio = before > 0 && after > 0 ? ` (${formatRatio(after / before)})` : "";
    return {
      title: labels[label[node]],
      name: names[label[node]],
      rows: [
        [this.info.labels[0], this.amount(before, metric)],
        [this.info.labels[1], this.amount(after, metric)],
        ["change", this.amount(after - before, metric, true) + ratio],
        ["verdict", this.info.verdicts[verdict[node]]],
      ],
    };
  }
}
