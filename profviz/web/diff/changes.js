import { dropdown, segmented } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { counted, formatCount, formatRatio } from "../ui/format.js";
import { nameColumn, Table, tableKeys } from "../ui/table.js";
import { DiffState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { Column, TableState } from "../ui/table.js" */
/** @import { DiffTable } from "./types.js" */

/** The table under a diff's pictures. A click on a row marks it in them. */
export class ChangesTable {
  /** @type {[string, string][]} */
  keys = [...tableKeys("mark a row in the picture"), ["Esc", "Mark nothing"]];
  note = el("span", "pv-muted");

  /**
   * @param {Shell} shell
   * @param {{ table?: TableState }} saved
   */
  constructor(shell, saved) {
    this.shell = shell;
    this.diff = shell.shared(DiffState);
    const { info, options } = this.diff;
    this.table = new Table("Changes", "", (row) => this.diff.choose({ row }), saved.table);
    this.table.isMarked = (row) => row >= 0 && row === this.diff.options.row;
    this.table.element.classList.add("pv-short");
    /** @type {(name: "by" | "metric") => (value: string) => void} */
    const set = (name) => (value) => {
      this.table.element.scrollTop = 0;
      this.diff.choose({ [name]: value, row: -1 });
    };
    const titled = (/** @type {string} */ word) => word[0].toUpperCase() + word.slice(1).replace("_", " ");
    /** @type {[string, string][]} */
    const groupings = info.groupings.map((by) => [by, titled(by)]);
    /** @type {[string, string][]} */
    const metrics = info.metrics.map(({ name, isTime }) => [name, titled(name) + (isTime ? " time" : "")]);
    const toolbar = el(
      "div",
      "pv-toolbar",
      segmented("Rows", groupings, options.by, set("by")),
      dropdown("Metric", metrics, options.metric, set("metric")),
      this.note,
    );
    this.element = el("section", "pv-footer", toolbar, this.table.element);
  }

  state() {
    return { table: this.table.state() };
  }

  async sync() {
    const { shell } = this;
    const { options } = this.diff;
    const data = await this.diff.table();
    const rows = [...data.names.keys()].filter((row) => shell.matches(data.names[row], data.labels[row]));
    this.table.show(this.#columns(data, options.metric), rows, "No name matches the search.");
    const rest = data.leftOut ? ` ${counted(data.leftOut, "smaller change")} left out.` : "";
    this.note.textContent = `Self cost. Click a row to mark it above.${rest}`;
  }

  /** @param {string} key */
  key(key) {
    if (key === "Escape") this.diff.choose({ row: -1 });
    return key === "Escape";
  }

  /**
   * @param {DiffTable} data
   * @param {string} metric
   * @returns {Column[]}
   */
  #columns({ names, labels, columns, verdict }, metric) {
    const { diff } = this;
    const { before_calls: beforeCalls, after_calls: afterCalls, delta, ratio } = columns;
    const unit = diff.info.metrics.find(({ name }) => name === metric)?.isTime ? "ns" : metric;
    /** @type {(side: number) => Column} */
    const cost = (side) => ({
      // Two sides may be given one label, and a table sorts by title.
      title: diff.info.labels[side] + " ".repeat(side),
      unit,
      leastPx: 70,
      grows: 1,
      value: (row) => columns[side ? "after" : "before"][row],
      format: (value) => diff.amount(value, metric),
    });
    return [
      nameColumn(labels, names),
      cost(0),
      cost(1),
      {
        title: "Change",
        unit,
        leastPx: 96,
        grows: 1.6,
        value: (row) => delta[row],
        format: (value) => diff.amount(value, metric, true),
        bar: (row) => diff.colour(delta[row], verdict[row]),
      },
      { title: "Ratio", leastPx: 66, value: (row) => ratio[row], format: formatRatio },
      {
        title: "Calls",
        unit: "change",
        leastPx: 92,
        grows: 1.4,
        value: (row) => afterCalls[row] - beforeCalls[row],
        format: (change, row) =>
          (change ? `${formatCount(beforeCalls[row])} → ` : "") + formatCount(afterCalls[row]),
      },
      {
        title: "Verdict",
        leastPx: 76,
        value: (row) => diff.info.verdicts[verdict[row]],
        isAlarming: (row) => ["slower", "added"].includes(diff.info.verdicts[verdict[row]]),
      },
    ];
  }
}
