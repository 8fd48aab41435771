import { declareTab } from "../tabs.js";
import { el, fill } from "../ui/dom.js";
import { counted, formatBytes, formatCount, formatId, formatNs } from "../ui/format.js";
import { numberColumn, Table, tableKeys } from "../ui/table.js";
import { JobState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { TableState } from "../ui/table.js" */
/** @import { JobCollectives } from "./types.js" */

/** The table of collectives. A click shows the last rank to arrive and the rank that waited longest. */
class CollectivesTable {
  keys = tableKeys("open a collective in the timeline", true);
  /** @type {JobCollectives["columns"]} */
  #columns = {};

  /**
   * @param {Shell} shell
   * @param {{ table?: TableState }} saved
   */
  constructor(shell, saved) {
    this.shell = shell;
    this.job = shell.shared(JobState);
    this.table = new Table("Collectives", "Longest wait", (row) => this.#open(row), saved.table);
    this.table.waitsForEnter = true;
    this.lack = el("p", { className: "pv-note", role: "status" });
    this.rest = el("p", "pv-note");
    this.element = el("div", "pv-view", this.table.element, this.lack, this.rest);
  }

  state() {
    return { table: this.table.state() };
  }

  async sync() {
    const { shell } = this;
    /** @type {JobCollectives} */
    const { names, columns, leftOut } = await shell.table("collectives");
    this.#columns = columns;
    const rows = [...names.keys()].filter((row) => shell.matches(names[row]));
    const bar = () => shell.theme.pick(this.job.info.waiting);
    const shown = [
      numberColumn("Number", columns.collective, formatId, { skipsPhone: true }),
      { title: "Collective", minPx: 90, grows: 2, value: (/** @type {number} */ row) => names[row] },
      numberColumn("Step", columns.step, formatId, { minPx: 44 }),
      numberColumn("Size", columns.bytes, formatBytes, { skipsPhone: true }),
      numberColumn("Ranks", columns.ranks, formatCount, { skipsPhone: true }),
      numberColumn("Last rank", columns.last_rank, formatId),
      numberColumn("Longest wait", columns.wait_ns, formatNs, { bar, minPx: 104, grows: 2 }),
      numberColumn("Transfer", columns.transfer_ns, formatNs, { skipsPhone: true }),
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
    const columns = this.#columns;
    const [startNs, durNs] = [columns.start_ns[row], columns.dur_ns[row]];
    const ranks = [columns.last_rank[row], columns.rank[row]].filter((rank) => rank >= 0);
    const lack = this.job.openTimeline(ranks, columns.step[row], [startNs - durNs, startNs + 1.25 * durNs], {
      rank: columns.rank[row],
      id: columns.event_id[row],
      figure: ["Longest wait", formatNs(columns.wait_ns[row])],
      isNew: true,
    });
    fill(this.lack, lack);
  }
}

declareTab("job", "collectives", (shell, saved) => new CollectivesTable(shell, saved));
