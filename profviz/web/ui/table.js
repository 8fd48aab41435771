import { textWidth } from "../canvas/text.js";
import { downloadCsv } from "./csv.js";
import { el, fill, middleEllipsis, styled } from "./dom.js";
import { roving } from "./focus.js";
import { formatBytes, formatNs } from "./format.js";
import { HEADING_FONT } from "./theme.js";

const ROW_PX = 23;
const SPARE_ROWS = 40;
const [PADDING_PX, ARROW_PX] = [13, 14];

/**
 * @param {string} action The help text for what clicking a table row does.
 * @param {boolean} [waitsForEnter]
 * @returns {[string, string][]}
 */
export function tableKeys(action, waitsForEnter = false) {
  const moving = waitsForEnter ? `In the table: move. Enter: ${action}` : `In the table: ${action}`;
  return [
    ["↑ ↓", `${moving}. Also PgUp, PgDn, Home, End`],
    ["← →", "In the table: go to a heading. Enter sorts by it"],
  ];
}

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {number} minPx The minimum width for its values. The heading always fits.
 * @property {number} [grows] Its share of the remaining width.
 * @property {boolean} [keepsEnd] If true, text that doesn't fit is cut in the middle, not at the end.
 * @property {boolean} [isMinor] If true, the column is hidden when the table is narrow.
 * @property {boolean} [skipsPhone] If true, the column is hidden on a phone, where about four columns fit.
 * @property {(row: number) => number | string} value A cell's value, used for sorting. NaN sorts last.
 * @property {(value: number, row: number) => string} [format] Set on columns of numbers.
 * @property {(row: number) => string} [tip]
 * @property {(row: number) => string} [bar] The colour of a bar under the number.
 * @property {(row: number) => boolean} [isHighlighted]
 * @property {string} [unit] The unit of its raw values in a CSV, if `format` does not imply one.
 * @property {[heading: string, values: Float64Array][]} [saved] If set, the CSV gets these columns instead.
 * @property {string} [help]
 */

/** @typedef {{ sortedBy: string, isDescending: boolean, scrollPx: number }} TableState */

/** A sortable, virtualized table: only rows near the scroll position are in the DOM, so it can be long. */
export class Table {
  /** @type {Column[]} */
  columns = [];
  /** @type {number[]} */
  rows = [];
  /** @type {(row: number) => boolean} */
  isMarked = () => false;
  /** If true, the arrow keys only move and Enter picks. Use it where picking a row is slow. */
  waitsForEnter = false;
  /** @type {number[]} */
  #largest = [];
  /** The keyboard cursor's position in the sorted `rows`, and the data row that it points to. */
  #cursor = -1;
  #rowAtCursor = -1;
  #firstShown = -1;
  /** The scroll position is tracked here, because a hidden element reports 0. */
  #scrollPx;

  /**
   * @param {string} label
   * @param {string} sortedBy A column's title.
   * @param {(row: number) => void} onPick
   * @param {TableState} [saved]
   */
  constructor(label, sortedBy, onPick, saved) {
    this.sortedBy = saved?.sortedBy ?? sortedBy;
    this.isDescending = saved?.isDescending ?? true;
    this.#scrollPx = saved?.scrollPx ?? 0;
    this.onPick = onPick;
    this.head = el("div", { className: "pv-row pv-head", role: "row" });
    this.body = el("div", { className: "pv-rows", role: "rowgroup" });
    this.element = el("div", { className: "pv-table", role: "grid", ariaLabel: label, tabIndex: 0 });
    this.element.append(this.head, this.body);
    this.element.onscroll = () => {
      this.#scrollPx = this.element.scrollTop;
      if (this.#firstWanted() !== this.#firstShown) this.#drawRows();
    };
    this.element.addEventListener("save", () => {
      // The CSV has unformatted numbers and full names.
      const rows = this.rows.map((row) =>
        this.columns.flatMap(
          ({ value, tip, format, saved }) =>
            saved?.map(([, values]) => values[row]) ?? (format ? value : (tip ?? value))(row),
        ),
      );
      downloadCsv(label, [
        this.columns.flatMap((one) => one.saved?.map(([title]) => title) ?? csvHeading(one)),
        ...rows,
      ]);
    });
    this.element.onkeydown = (event) => {
      if (!event.defaultPrevented && this.#onKey(event)) event.preventDefault();
    };
  }

  /**
   * @param {(Column | false)[]} wanted The columns to show. Entries that are false are skipped.
   * @param {number[]} rows
   * @param {string} whenEmpty
   */
  show(wanted, rows, whenEmpty) {
    const columns = wanted.filter((column) => column !== false);
    const isFirst = this.columns.length === 0;
    this.columns = columns;
    this.rows = rows;
    this.whenEmpty = whenEmpty;
    this.#largest = columns.map(({ bar, value }) =>
      bar ? rows.reduce((most, row) => Math.max(most, Math.abs(Number(value(row))) || 0), 0) : 0,
    );
    fill(this.head, ...columns.map((column) => this.#heading(column)));
    roving(this.head, true);
    this.#sort();
    if (isFirst && this.#scrollPx) {
      this.element.scrollTop = this.#scrollPx;
      this.#drawRows();
    }
  }

  /** @returns {TableState} */
  state() {
    return { sortedBy: this.sortedBy, isDescending: this.isDescending, scrollPx: this.#scrollPx };
  }

  /**
   * Pick the row after or before the last one picked, wrapping round.
   * @param {number} direction
   */
  nextMatch(direction) {
    const from = this.#cursor < 0 && direction < 0 ? 0 : this.#cursor;
    this.#pick((from + direction + this.rows.length) % this.rows.length);
  }

  /** Scroll to the first highlighted row, unless a highlighted row is already in view. */
  revealMarked() {
    const { scrollTop, clientHeight } = this.element;
    const inView = this.rows.slice(Math.ceil(scrollTop / ROW_PX), (scrollTop + clientHeight) / ROW_PX - 1);
    if (!inView.some(this.isMarked)) this.#reveal(this.rows.findIndex(this.isMarked));
  }

  /** @param {Column} column */
  #heading(column) {
    const { title, format, help } = column;
    const onclick = () => {
      this.isDescending = title === this.sortedBy ? !this.isDescending : format !== undefined;
      this.sortedBy = title;
      this.element.scrollTop = 0;
      this.#sort();
    };
    const button = el("button", { onclick, title: help ?? title }, heading(title));
    return el("div", { className: classOf(column), role: "columnheader" }, button);
  }

  #sort() {
    const sorted = this.columns.find(({ title }) => title === this.sortedBy);
    for (const [index, heading] of [...this.head.children].entries()) {
      const order = this.isDescending ? "descending" : "ascending";
      heading.ariaSort = this.columns[index] === sorted ? order : null;
    }
    this.#setWidths(sorted);
    if (sorted) {
      const sign = this.isDescending ? -1 : 1;
      const keyed = this.rows.map((row) => ({ row, key: sorted.value(row) }));
      keyed.sort((one, other) => {
        const missing = Number(Number.isNaN(one.key)) - Number(Number.isNaN(other.key));
        return (
          missing || sign * (one.key < other.key ? -1 : Number(one.key > other.key)) || one.row - other.row
        );
      });
      this.rows = keyed.map(({ row }) => row);
    }
    const stays = this.waitsForEnter || this.isMarked(this.#rowAtCursor);
    this.#cursor = stays ? this.rows.indexOf(this.#rowAtCursor) : this.rows.findIndex(this.isMarked);
    this.#drawRows();
  }

  /** @param {Column | undefined} sorted */
  #setWidths(sorted) {
    const tracks = this.columns.map((column) => {
      const titlePx =
        textWidth(heading(column.title), HEADING_FONT) + PADDING_PX + (column === sorted ? ARROW_PX : 0);
      const least = `${Math.ceil(Math.max(column.minPx, titlePx))}px`;
      return column.grows ? `minmax(${least}, ${column.grows}fr)` : least;
    });
    const major = tracks.filter((_, index) => !this.columns[index].isMinor);
    this.element.style.setProperty("--pv-columns", tracks.join(" "));
    this.element.style.setProperty("--pv-major-columns", major.join(" "));
    const few = tracks.filter((_, index) => !this.columns[index].isMinor && !this.columns[index].skipsPhone);
    this.element.style.setProperty("--pv-phone-columns", few.join(" "));
  }

  #firstWanted() {
    const block = Math.floor(this.element.scrollTop / ROW_PX / SPARE_ROWS);
    return Math.max(0, Math.min(block * SPARE_ROWS, this.rows.length - SPARE_ROWS));
  }

  #drawRows() {
    this.#firstShown = this.#firstWanted();
    const count = Math.ceil(screen.height / ROW_PX) + SPARE_ROWS;
    const shown = this.rows.slice(this.#firstShown, this.#firstShown + count);
    const lines = shown.map((row, index) => this.#line(row, this.#firstShown + index));
    this.body.style.height = shown.length ? `${this.rows.length * ROW_PX}px` : "";
    this.element.ariaRowCount = String(this.rows.length);
    fill(this.body, ...lines, shown.length === 0 && el("p", "pv-empty", this.whenEmpty));
  }

  /**
   * @param {number} row
   * @param {number} position
   */
  #line(row, position) {
    const cells = this.columns.map((column, index) => {
      const { value, format, tip, bar, isHighlighted } = column;
      const text = format ? format(Number(value(row)), row) : String(value(row));
      const cell = el(
        "div",
        { className: classOf(column), role: "gridcell" },
        column.keepsEnd ? middleEllipsis(text) : text,
      );
      if (tip || !format) cell.title = tip?.(row) ?? text;
      cell.classList.toggle("pv-alarm", isHighlighted?.(row) ?? false);
      const share = bar ? Math.abs(Number(value(row))) / this.#largest[index] : 0;
      if (bar && share > 0)
        cell.prepend(styled(el("i"), { width: `calc((100% - 12px) * ${share})`, background: bar(row) }));
      return cell;
    });
    const className = `pv-row${position % 2 ? " pv-odd" : ""}${position === this.#cursor ? " pv-cursor" : ""}`;
    const properties = { className, role: "row", ariaSelected: String(this.isMarked(row)) };
    const line = el("div", { ...properties, onclick: () => this.#pick(position) }, ...cells);
    return styled(line, { top: `${position * ROW_PX}px` });
  }

  /** @param {number} position */
  #pick(position) {
    if (!(position in this.rows)) return;
    this.#moveTo(position);
    this.onPick(this.rows[position]);
  }

  /** @param {number} position */
  #moveTo(position) {
    [this.#cursor, this.#rowAtCursor] = [position, this.rows[position]];
    this.#reveal(position);
    for (const [index, line] of [...this.body.children].entries())
      line.classList.toggle("pv-cursor", this.#firstShown + index === position);
  }

  /** @param {KeyboardEvent} event */
  #onKey({ key, target }) {
    const page = Math.floor(this.element.clientHeight / ROW_PX) - 1;
    const by = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[
      key
    ];
    if (by !== undefined) {
      this.element.focus({ preventScroll: true });
      // From a column heading, the down arrow goes to the first row.
      const from = target === this.element ? this.#cursor : -1;
      const position = Math.max(0, Math.min(this.rows.length - 1, from + by));
      if (this.waitsForEnter) this.#moveTo(position);
      else this.#pick(position);
    } else if (target !== this.element) return false;
    else if (key === "Enter" || key === " ") this.#pick(Math.max(0, this.#cursor));
    else if (key === "ArrowLeft" || key === "ArrowRight")
      (this.head.querySelector("[aria-sort]") ?? this.head).querySelector("button")?.focus();
    else return false;
    return true;
  }

  /** @param {number} position */
  #reveal(position) {
    if (position < 0) return;
    const { scrollTop, clientHeight } = this.element;
    const lowestPx = (position + 2) * ROW_PX + 2 - clientHeight;
    this.element.scrollTop = Math.min(position * ROW_PX, Math.max(scrollTop, lowestPx));
  }
}

/** @param {Column} column */
function csvHeading({
  title,
  format,
  unit = format === formatNs ? "ns" : format === formatBytes ? "bytes" : "",
}) {
  return title.trim() + (unit && ` (${unit})`);
}

/** @param {Column} column */
function classOf({ format, isMinor, skipsPhone }) {
  return [format && "pv-number", isMinor && "pv-minor", skipsPhone && "pv-skips-phone"]
    .filter(Boolean)
    .join(" ");
}

/**
 * A column of short labels, with the full names as tips.
 * @param {string[]} labels
 * @param {string[]} names
 * @param {Partial<Column>} [more]
 * @returns {Column}
 */
export function nameColumn(labels, names, more) {
  const layout = { keepsEnd: true, minPx: 130, grows: 4 };
  return { title: "Name", ...layout, value: (row) => labels[row], tip: (row) => names[row], ...more };
}

/**
 * @param {string} title
 * @param {ArrayLike<number>} values
 * @param {Column["format"]} format
 * @param {Partial<Column>} [more]
 * @returns {Column}
 */
export function numberColumn(title, values, format, more) {
  return { title, minPx: 68, grows: 1, value: (row) => values[row], format, ...more };
}

/**
 * A run's label may be long, and would push the other columns out of view. Labels differ at their ends.
 * @param {string} title
 */
function heading(title) {
  const letters = [...title];
  return letters.length > 18 ? `${letters.slice(0, 6).join("")}…${letters.slice(-10).join("")}` : title;
}
