// The tabs, such as GPU and RPC, that show the DataFrames from views/explorer/trace/sortable_tables.py.

import { DEVICE, OP } from "../enum-codes.js";
import { declareTab } from "../tabs.js";
import { segmented } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { counted, formatBytes, formatCount, formatNs, formatShare } from "../ui/format.js";
import { ranking } from "../ui/ranked-bars.js";
import { nameColumn, numberColumn, Table, tableKeys } from "../ui/table.js";
import { roofline } from "./roofline.js";
import { TraceState } from "./state.js";

/** @import { Roofline } from "./roofline.js" */
/** @import { Shell } from "../shell.js" */
/** @import { Column, TableState } from "../ui/table.js" */

/**
 * @typedef {{ title: string, unit: string, hasBar: boolean, values?: Float64Array, names?: string[], labels?: string[] }} Field
 * @typedef {{ title: string, note: string, columns: Field[] }} Sheet
 * @typedef {{ title: string, entries: { label: string, ns: number, category: number | null }[] }} Ranking
 *   A category of null is the device's busy time, and -1 its idle time.
 */

/** @type {Record<string, (value: number) => string>} */
const FORMATS = {
  ns: formatNs,
  bytes: formatBytes,
  count: formatCount,
  share: (share) => formatShare(share, 1),
  rate: (rate) => (Number.isNaN(rate) ? "–" : rate.toLocaleString("en-US", { maximumSignificantDigits: 3 })),
};

class SheetsView {
  keys = tableKeys("select a row's events");
  cards = el("div", "pv-cards");
  toolbar = el("div", "pv-toolbar");
  body = el("div", "pv-sheet");
  element = el("div", "pv-view", this.cards, this.toolbar, this.body);
  /** The table that is shown, through which the search steps. @type {Table | null} */
  searched = null;

  /**
   * @param {Shell} shell
   * @param {string} tableName
   * @param {{ sheet?: number, table?: TableState }} saved
   */
  constructor(shell, tableName, saved) {
    this.shell = shell;
    this.trace = shell.shared(TraceState);
    this.tableName = tableName;
    this.saved = saved;
    this.sheet = saved.sheet ?? 0;
  }

  state() {
    return { sheet: this.sheet, table: this.searched?.state() };
  }

  async sync() {
    const { shell } = this;
    /** @type {{ sheets: Sheet[], rankings?: Ranking[], each?: string, roofline?: Roofline | null }} */
    const { sheets, rankings = [], each = "", roofline: points } = await shell.table(this.tableName);
    fill(this.cards, ...rankings.map((one, at) => this.#card(one, at)));
    const sheet = sheets[this.sheet];
    const titles = [...sheets.map(({ title }) => title), ...(points ? ["Roofline"] : [])];
    if (!this.searched) this.#showChoices(titles, sheet?.note ?? "");
    if (!sheet) {
      /** @type {(item: number, text: string) => void} */
      const pick = (item, text) => this.#select(["roofline"], item, [`Time${each}`, text]);
      return fill(this.body, points && roofline(shell, points, this.#picked(["roofline"]), pick));
    }
    const table = this.searched ?? this.#open(sheet, each);
    const [first] = sheet.columns;
    const texts = sheet.columns.filter((column) => column.names);
    const rows = [...(first.values ?? first.names ?? []).keys()].filter(
      (row) =>
        !shell.search || texts.some(({ names = [], labels = [] }) => shell.matches(names[row], labels[row])),
    );
    const picked = this.#picked(["sheets", this.sheet]);
    table.isMarked = (row) => row >= 0 && row === picked;
    table.show(
      sheet.columns.map((field, at) => ({
        ...this.#column(field),
        skipsPhone:
          !(field.hasBar || field.unit === "name" || at === 0) && sheet.columns.some((one) => one.hasBar),
      })),
      rows,
      "No row matches the search.",
    );
    if (shell.search) shell.showMatches(rows.length ? counted(rows.length, "row") : "No match");
  }

  /**
   * @param {(string | number)[]} path
   * @param {number} item
   * @param {[string, string]} figure
   */
  #select(path, item, figure) {
    this.trace.select({ by: "evidence", path: [this.tableName, ...path], item, figure }, true);
  }

  /** Which item of this list is selected, or -1. @param {(string | number)[]} path */
  #picked(path) {
    const pick = this.trace.engine.selection?.picks.at(-1);
    return pick?.by === "evidence" && String(pick.path) === String([this.tableName, ...path])
      ? pick.item
      : -1;
  }

  /**
   * @param {Sheet} sheet
   * @param {string} each
   */
  #open({ title, columns }, each) {
    const main = columns.find(({ hasBar }) => hasBar) ?? columns[columns.length - 1];
    const pick = (/** @type {number} */ row) => {
      const text = main.values ? FORMATS[main.unit](main.values[row]) : (main.names?.[row] ?? "");
      this.#select(["sheets", this.sheet], row, [main.title + each, text]);
    };
    const table = new Table(title, main.hasBar ? main.title : "", pick, this.saved.table);
    this.saved = {};
    fill(this.body, table.element);
    table.element.classList.toggle("pv-short", this.cards.childElementCount > 0);
    this.searched = table;
    return table;
  }

  /**
   * @param {string[]} titles
   * @param {string} note
   */
  #showChoices(titles, note) {
    /** @type {[number, string][]} */
    const choices = titles.map((title, index) => [index, title]);
    const choose = (/** @type {number} */ index) => {
      [this.sheet, this.searched] = [index, null];
      this.shell.sync();
    };
    fill(
      this.toolbar,
      titles.length > 1 && segmented("Table", choices, this.sheet, choose),
      el("span", "pv-muted", note),
    );
  }

  /**
   * @param {Ranking} card
   * @param {number} at
   */
  #card({ title, entries }, at) {
    const { theme, info } = this.shell;
    const colour = (/** @type {number | null} */ category) => {
      if (category === -1) return theme.colours.muted;
      return theme.pick((category === null ? info.resources[DEVICE] : info.categories[category]).colours);
    };
    return ranking(
      title,
      entries.map(({ label, ns, category }, item) => ({
        ...{ label, name: label, isFaded: !this.shell.matches(label), parts: [[ns, colour(category)]] },
        onclick: (text) => this.#select(["rankings", at], item, [`${title}: ${label}`, text]),
      })),
    );
  }

  /**
   * @param {Field} field
   * @returns {Column}
   */
  #column({ title, unit, hasBar, values, names = [], labels = [] }) {
    if (!values) {
      const grows =
        unit === "name" ? 4 : Math.min(3, labels.reduce((most, text) => Math.max(most, text.length), 0) / 12);
      return nameColumn(labels, names, {
        title,
        keepsEnd: unit === "name" || title === "Module",
        minPx: 64,
        grows,
      });
    }
    const colour = this.shell.theme.pick(this.shell.info.kinds[OP].colours);
    const layout = hasBar ? { minPx: 84, grows: 1.5, bar: () => colour } : { minPx: 64, grows: 0 };
    return numberColumn(title, values, FORMATS[unit], layout);
  }
}

for (const tab of ["gpu", "rpc", "compilations"])
  declareTab("trace", tab, (shell, saved) => new SheetsView(shell, tab, saved));
