import { KERNEL, OP } from "../enum-codes.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { segmented } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { counted, formatCount, formatNs } from "../ui/format.js";
import { histogramCard } from "../ui/histogram.js";
import { nameColumn, numberColumn, Table, tableKeys } from "../ui/table.js";
import { TraceState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { Column, TableState } from "../ui/table.js" */
/** @import { OpTable } from "../data/types.js" */

class OpsView {
  keys = tableKeys("select a row");
  spread = el("div", "pv-spread");
  /** @type {Memo<OpTable>} */
  #data = new Memo();
  /** @type {Memo<string[]>} */
  #selected = new Memo();

  /**
   * @param {Shell} shell
   * @param {{ device?: boolean, per_step?: boolean, table?: TableState }} saved
   */
  constructor(shell, { table, ...options }) {
    this.options = { device: false, per_step: false, ...options };
    this.shell = shell;
    this.trace = shell.shared(TraceState);
    const pick = (/** @type {number} */ row) => {
      const { names, launchedBy } = /** @type {OpTable} */ (this.#data.value);
      this.trace.select({ by: "op", key: names[row], device: launchedBy !== null }, true);
    };
    this.table = this.searched = new Table("Ops", options.device ? "Total" : "Self", pick, table);
    /** @type {(label: string, name: "device" | "per_step", no: string, yes: string) => HTMLElement} */
    const choice = (label, name, no, yes) => {
      /** @type {[boolean, string][]} */
      const choices = [no, yes].map((text) => [text === yes, text]);
      return segmented(label, choices, this.options[name], (value) => {
        this.options = { ...this.options, [name]: value };
        if (name === "device")
          Object.assign(this.table, { sortedBy: value ? "Total" : "Self", isDescending: true });
        shell.sync();
      });
    };
    const toolbar = el(
      "div",
      "pv-toolbar",
      shell.info.hasDevice && choice("Rows", "device", "Ops", "Kernels"),
      shell.info.steps.length > 0 && choice("Sums", "per_step", "Whole trace", "Per step"),
    );
    this.element = el("div", "pv-view", toolbar, this.table.element, this.spread);
  }

  async sync() {
    const { shell, options, table } = this;
    const { device } = options;
    const { engine } = this.trace;
    const data = await this.#data.get(options, () => shell.table("ops", device, options.per_step));
    const names = await this.#selected.get([device, shell.selectionVersion], () =>
      engine.selectedOps(device),
    );
    const selected = new Set(names);
    const rows = [...data.names.keys()].filter((row) => shell.matches(data.names[row], data.labels[row]));
    table.isMarked = (row) => selected.has(data.names[row]);
    table.show(
      this.#columns(data, device),
      rows,
      shell.search
        ? `No name matches the search.${shell.info.hasDevice && !device ? " Kernels are listed apart." : ""}`
        : "The trace has no PyTorch ops.",
    );
    if (shell.shouldReveal) table.revealMarked();
    if (shell.search) {
      const sumNs = rows.reduce((sum, row) => sum + data.columns[device ? "total_ns" : "self_ns"][row], 0);
      shell.showMatches(rows.length ? `${counted(rows.length, "row")} · ${formatNs(sumNs)}` : "No match");
    }
    const histogram = names.length === 1 && (await shell.wait(engine.histogram(names[0], device)));
    const colour = shell.theme.pick(shell.info.kinds[device ? KERNEL : OP].colours);
    fill(
      this.spread,
      histogram
        ? histogramCard(histogram, colour, (id) => this.trace.select({ by: "events", ids: [id] }, true))
        : rows.length > 0 && el("p", "pv-note", "Select a row to see the spread of its durations."),
    );
  }

  state() {
    return { ...this.options, table: this.table.state() };
  }

  /**
   * @param {OpTable} data
   * @param {boolean} device
   * @returns {(Column | false)[]}
   */
  #columns({ names, labels, launchedBy, columns }, device) {
    const { theme, info } = this.shell;
    const [onHost, onDevice] = [OP, KERNEL].map((kind) => theme.pick(info.kinds[kind].colours));
    /** @type {(title: string, name: string, help: string, colour?: string) => Column} */
    const time = (title, name, help, colour) =>
      numberColumn(title, columns[name], formatNs, {
        help,
        minPx: 72,
        grows: colour ? 1 : 0,
        isMinor: info.hasDevice && ["p95_ns", "max_ns"].includes(name),
        bar: colour ? () => colour : undefined,
      });
    return [
      nameColumn(labels, names),
      launchedBy !== null && {
        title: "Launched by",
        keepsEnd: true,
        minPx: 90,
        grows: 3,
        value: (row) => launchedBy[row] ?? "",
      },
      { title: "Calls", minPx: 60, value: (row) => columns.calls[row], format: formatCount },
      !device && time("Self", "self_ns", "Host time, without the calls inside", onHost),
      time("Total", "total_ns", "Summed duration", device ? onDevice : onHost),
      !device &&
        info.hasDevice &&
        time("Self device", "self_device_ns", "Device work that it launched itself", onDevice),
      !device && info.hasDevice && time("Device", "device_ns", "Device work launched under it", onDevice),
      time("Median", "median_ns", "The median duration of a call"),
      time("p95", "p95_ns", "95% of the calls are shorter"),
      time("Max", "max_ns", "The longest call"),
    ];
  }
}

declareTab("trace", "ops", (shell, saved) => new OpsView(shell, saved));
