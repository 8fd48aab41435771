import { Memo } from "../shell.js";
import { el, fill } from "../ui/dom.js";
import { counted, formatBytes, formatCount, formatNs } from "../ui/format.js";
import { Table, tableKeys } from "../ui/table.js";
import { JobState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { JobCollectives } from "./types.js" */

/** @param {number} value */
const plain = (value) => (value >= 0 ? String(value) : "–");

/**
 * @param {string} title
 * @param {ArrayLike<number>} values
 * @param {(value: number) => string} format
 * @param {Partial<Column>} [more]
 * @returns {Column}
 */
function numbers(title, values, format, more) {
  return { title, leastPx: 68, grows: 1, value: (row) => values[row], format, ...more };
}

/** Every rank's figures. A click adds a rank to the timeline, or takes it off. */
export class RanksTable {
  keys = tableKeys("add a rank to the timeline, or take it off", true);

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
    this.job = shell.shared(JobState);
    const { ranks } = this.job.info;
    this.table = new Table("Ranks", "Delay caused", (row) => this.job.toggle(ranks[row]));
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

  async sync() {
    const { ranks, figures, causes, waiting, transfer } = this.job.info;
    const [red, blue] = [waiting, transfer].map((colours) => () => this.shell.theme.pick(colours));
    const columns = [
      numbers("Rank", ranks, plain, { leastPx: 44, grows: 0 }),
      numbers("Mean step", figures.step_ns, formatNs),
      numbers("Delay caused", figures.delay_caused_ns, formatNs, {
        bar: red,
        leastPx: 104,
        grows: 1,
        help: "How long the others waited for it, summed over them",
      }),
      numbers("Times last", figures.times_last, formatCount),
      numbers("Waiting", figures.wait_ns, formatNs, { bar: red }),
      numbers("Transfer", figures.transfer_ns, formatNs, { bar: blue }),
      numbers("Excess", figures.excess_ns, formatNs, {
        help: "How much longer than the others it spent on one thing, before the collectives that it held up",
      }),
      { title: "Spent in", leastPx: 90, grows: 3, value: (/** @type {number} */ row) => causes[row] },
    ];
    this.table.show(columns, [...ranks.keys()], "");
  }
}

/** The collectives. A click shows the rank that came last and the one that waited longest. */
export class CollectivesTable {
  keys = tableKeys("open a collective in the timeline", true);
  /** @type {Memo<JobCollectives>} */
  #data = new Memo();

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
    this.job = shell.shared(JobState);
    this.table = new Table("Collectives", "Longest wait", (row) => this.#open(row));
    this.table.waitsForEnter = true;
    this.rest = el("p", "pv-note");
    this.element = el("div", "pv-view", this.table.element, this.rest);
  }

  async sync() {
    const { shell } = this;
    const { names, columns, leftOut } = await this.#data.get(null, () => shell.askOther("collectives", {}));
    const rows = [...names.keys()].filter((row) => shell.matches(names[row]));
    const bar = () => shell.theme.pick(this.job.info.waiting);
    const shown = [
      numbers("Number", columns.collective, plain),
      { title: "Collective", leastPx: 90, grows: 2, value: (/** @type {number} */ row) => names[row] },
      numbers("Step", columns.step, plain),
      numbers("Size", columns.bytes, formatBytes),
      numbers("Ranks", columns.ranks, formatCount),
      numbers("Last rank", columns.last_rank, plain),
      numbers("Longest wait", columns.wait_ns, formatNs, { bar, leastPx: 104, grows: 2 }),
      numbers("Transfer", columns.transfer_ns, formatNs),
    ];
    this.table.show(shown, rows, names.length ? "No collective matches." : "The traces have no collectives.");
    fill(
      this.rest,
      leftOut > 0 && `${formatCount(leftOut)} more, with less waiting, are in job.collectives().`,
    );
    if (shell.search) shell.showMatches(counted(rows.length, "collective"));
  }

  /** @param {number} row */
  #open(row) {
    const columns = this.#data.value?.columns;
    if (!columns || !this.job.info.stepNumbers.includes(columns.step[row])) return;
    const [startNs, durNs] = [columns.start_ns[row], columns.dur_ns[row]];
    const ranks = [columns.last_rank[row], columns.rank[row]].filter((rank) => rank >= 0);
    this.job.openTimeline(ranks, columns.step[row], [startNs - durNs, startNs + 1.25 * durNs]);
  }
}
