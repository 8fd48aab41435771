import { dropdown, segmented } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { formatCount, formatRatio } from "../ui/format.js";
import { nameColumn, numberColumn, Table, tableKeys } from "../ui/table.js";
import { ComparisonState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { Column, TableState } from "../ui/table.js" */
/** @import { Changes } from "./types.js" */

/** The table of costs, with a column for each compared run. Clicking a row highlights it in the tabs. */
export class CostTable {
  /** @type {[string, string][]} */
  keys = [...tableKeys("mark a row in the picture"), ["Esc", "Mark nothing"]];

  /**
   * @param {Shell} shell
   * @param {{ table?: TableState }} saved
   */
  constructor(shell, saved) {
    this.shell = shell;
    this.comparison = shell.shared(ComparisonState);
    const { comparison } = this;
    const title = comparison.info.isDiff ? "Changes" : "Groups by runs";
    this.table = new Table(title, "", (row) => comparison.choose({ row }), saved.table);
    this.table.isMarked = (row) => row >= 0 && row === comparison.options.row;
    this.table.element.classList.add("pv-short");
    this.element = el("section", "pv-footer", this.#toolbar(), this.table.element);
  }

  state() {
    return { table: this.table.state() };
  }

  async sync() {
    const { shell, comparison } = this;
    const { metric } = comparison.options;
    const { names, labels, costs, changes } = await comparison.table();
    const { unit, format } = comparison.unitOf(metric);
    // The table identifies columns by title, so add spaces to make each run's label unique.
    const sides = comparison.info.shortLabels.map((label, side) =>
      numberColumn(label + " ".repeat(side + 1), costs[side], format, {
        unit,
        minPx: 70,
        skipsPhone: Boolean(changes),
      }),
    );
    const columns = [
      nameColumn(labels, names),
      ...sides,
      ...(changes ? this.#changeColumns(changes, metric) : []),
    ];
    const rows = [...names.keys()].filter((row) => shell.matches(names[row], labels[row]));
    this.table.show(columns, rows, "No name matches the search. Other groupings have other names.");
  }

  /** @param {string} key */
  key(key) {
    if (key === "Escape") this.comparison.choose({ row: -1 });
    return key === "Escape";
  }

  #toolbar() {
    const { info, options } = this.comparison;
    const choose = (/** @type {object} */ changes) => {
      this.table.element.scrollTop = 0;
      this.comparison.choose({ ...changes, row: -1 });
    };
    const titled = (/** @type {string} */ word) => word[0].toUpperCase() + word.slice(1).replace("_", " ");
    /** @type {[string, string][]} */
    const groupings = info.groupings.map((by) => [by, titled(by)]);
    /** @type {[string, string][]} */
    const metrics = info.metrics.map(({ name, isTime }) => [name, titled(name) + (isTime ? " time" : "")]);
    return el(
      "div",
      "pv-toolbar",
      segmented("Rows", groupings, options.by, (by) => choose({ by })),
      dropdown("Metric", metrics, options.metric, (metric) => choose({ metric })),
      el(
        "span",
        "pv-muted",
        `Self cost. Click a row to mark it ${info.isDiff ? "above" : "in the flame graphs"}.`,
      ),
    );
  }

  /**
   * @param {Changes} changes
   * @param {string} metric
   * @returns {Column[]}
   */
  #changeColumns({ delta, ratio, calls, verdict }, metric) {
    const { comparison } = this;
    const { labels, verdicts } = comparison.info;
    return [
      numberColumn("Change", delta, (value) => comparison.amount(value, metric, true), {
        unit: comparison.unitOf(metric).unit,
        minPx: 96,
        grows: 1.6,
        bar: (row) => comparison.colour(delta[row], verdict[row]),
      }),
      numberColumn("Ratio", ratio, formatRatio, { minPx: 66, grows: 0, skipsPhone: true }),
      {
        title: "Calls",
        skipsPhone: true,
        saved: labels.map((label, side) => [`Calls of ${label}`, calls[side]]),
        minPx: 92,
        grows: 1.4,
        value: (row) => calls[1][row] - calls[0][row],
        format: (change, row) =>
          (change ? `${formatCount(calls[0][row])} → ` : "") + formatCount(calls[1][row]),
      },
      {
        title: "Verdict",
        minPx: 76,
        value: (row) => verdicts[verdict[row]],
        isHighlighted: (row) => ["slower", "added"].includes(verdicts[verdict[row]]),
      },
    ];
  }
}
