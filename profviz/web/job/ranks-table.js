import { el } from "../ui/dom.js";
import { formatCount, formatId, formatNs } from "../ui/format.js";
import { numberColumn, Table, tableKeys } from "../ui/table.js";
import { JobState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { TableState } from "../ui/table.js" */

/** The table of per-rank times. Clicking a rank adds it to the timeline or removes it. */
export class RanksTable {
  keys = tableKeys("add a rank to the timeline, or take it off", true);

  /**
   * @param {Shell} shell
   * @param {{ table?: TableState }} saved
   */
  constructor(shell, saved) {
    this.shell = shell;
    this.job = shell.shared(JobState);
    const { ranks } = this.job.info;
    this.table = new Table("Ranks", "Delay caused", (row) => this.job.toggle(ranks[row]), saved.table);
    this.table.isMarked = (row) => this.job.chosen.ranks.includes(ranks[row]);
    this.table.waitsForEnter = true;
    this.table.element.classList.add("pv-ranks");
    const hint = el(
      "p",
      "pv-muted",
      "The marked ranks are on the timeline. Click a rank to add or remove it.",
    );
    this.element = el("section", "pv-footer", this.table.element, hint);
  }

  state() {
    return { table: this.table.state() };
  }

  async sync() {
    const { ranks, figures, causes, waiting, transfer } = this.job.info;
    const [red, blue] = [waiting, transfer].map((colours) => () => this.shell.theme.pick(colours));
    const columns = [
      numberColumn("Rank", ranks, formatId, { minPx: 44, grows: 0 }),
      numberColumn("Mean step", figures.step_ns, formatNs, { skipsPhone: true }),
      numberColumn("Delay caused", figures.delay_caused_ns, formatNs, {
        bar: red,
        minPx: 104,
        help: "How long the others waited for it, summed over them",
      }),
      numberColumn("Times last", figures.times_last, formatCount, { skipsPhone: true }),
      numberColumn("Waiting", figures.wait_ns, formatNs, { bar: red }),
      numberColumn("Transfer", figures.transfer_ns, formatNs, { bar: blue, skipsPhone: true }),
      numberColumn("Excess", figures.excess_ns, formatNs, {
        skipsPhone: true,
        help: "How much longer than the others it spent on one thing, before the collectives that it held up",
      }),
      { title: "Spent in", minPx: 90, grows: 3, value: (/** @type {number} */ row) => causes[row] },
    ];
    this.table.show(columns, [...ranks.keys()], "");
  }
}
