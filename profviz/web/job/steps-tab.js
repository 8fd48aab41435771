import { listen } from "../canvas/gestures.js";
import { Surface } from "../canvas/surface.js";
import { textWidth } from "../canvas/text.js";
import { declareTab } from "../tabs.js";
import { dropdown } from "../ui/controls.js";
import { el, fill, styled } from "../ui/dom.js";
import { formatNs } from "../ui/format.js";
import { JobState } from "./state.js";

/** @import { Point } from "../canvas/surface.js" */
/** @import { Shell } from "../shell.js" */

const LEFT_PX = 68;
const TOP_PX = 20;
const MOST_PX = 420;
const LABEL_PX = 14;
const PALEST = 0.08;
// Cells at least this wide are drawn as bars, which are easier to compare than colours.
const BAR_PX = 160;

/** A heat map with a row for each rank and a column for each step. A click opens a cell in the timeline. */
class HeatMap {
  /** @type {[string, string][]} */
  keys = [
    ["← → ↑ ↓", "Move from cell to cell"],
    ["Enter", "Open the cell in the timeline"],
  ];
  /** @type {{ row: number, column: number } | null} */
  #cursor = null;
  #mostNs = 0;

  /**
   * @param {Shell} shell
   * @param {{ metric?: string, scrollPx?: number, cursor?: { row: number, column: number } | null }} options
   */
  constructor(shell, options) {
    this.shell = shell;
    this.job = shell.shared(JobState);
    const { metrics, ranks } = this.job.info;
    this.metric = metrics.find(({ title }) => title === options.metric) ?? metrics[0];
    this.rowPx = Math.max(5, Math.min(24, Math.floor((MOST_PX - TOP_PX) / ranks.length)));
    this.surface = new Surface("Ranks by steps", (ctx) => this.#draw(ctx), shell.signal);
    this.surface.fit(TOP_PX + ranks.length * this.rowPx, 60, MOST_PX);
    this.#cursor = options.cursor ?? null;
    this.surface.scrollPx = options.scrollPx ?? 0;
    listen(this.surface, null, {
      hover: (point, event) => {
        const cell = point && this.#cellAt(point);
        this.surface.canvas.style.cursor = cell ? "pointer" : "";
        shell.tooltip.show(cell && this.#tip(cell.row, cell.column), event);
      },
      click: (point) => this.#open(this.#cellAt(point)),
      key: (key) => this.#onKey(key),
    });
    const choices = metrics.map((one) => /** @type {[typeof one, string]} */ ([one, one.title]));
    const menu = dropdown("Colour by", choices, this.metric, (metric) => {
      this.metric = metric;
      shell.sync();
    });
    this.scale = el("div", "pv-legend pv-scale");
    this.lack = el("p", { className: "pv-note", role: "status" });
    const toolbar = el("div", "pv-toolbar", menu, this.scale);
    this.element = el("div", "pv-view", toolbar, this.surface.element, this.lack);
  }

  state() {
    return { metric: this.metric.title, scrollPx: this.surface.scrollPx, cursor: this.#cursor };
  }

  async sync() {
    this.#mostNs = this.metric.values.reduce((most, ns) => Math.max(most, ns || 0), 0);
    const background = `linear-gradient(90deg, ${this.#colour(0)}, ${this.#colour(this.#mostNs)})`;
    fill(this.scale, "0", styled(el("i"), { background }), formatNs(this.#mostNs));
    if (this.metric.title === "Delay caused") this.scale.append(" summed over the other ranks");
    await this.surface.drawn();
  }

  get #columnPx() {
    return (this.surface.widthPx - LEFT_PX) / this.job.info.stepNumbers.length;
  }

  /** @param {number} ns */
  #colour(ns) {
    return this.shell.theme.pick(this.job.info.waiting, PALEST + ((1 - PALEST) * ns) / (this.#mostNs || 1));
  }

  /** @param {Point} point */
  #cellAt({ xPx, yPx }) {
    const { ranks, stepNumbers } = this.job.info;
    const row = Math.floor((yPx + this.surface.scrollPx - TOP_PX) / this.rowPx);
    const column = Math.floor((xPx - LEFT_PX) / this.#columnPx);
    return yPx >= TOP_PX && row in ranks && column in stepNumbers ? { row, column } : null;
  }

  /** @param {{ row: number, column: number } | null} cell */
  #open(cell) {
    if (!cell) return;
    const { ranks, stepNumbers, first } = this.job.info;
    const rank = ranks[cell.row];
    const other = first.ranks.filter((one) => one !== rank).slice(0, 1);
    fill(this.lack, this.job.openTimeline([rank, ...other], stepNumbers[cell.column]));
  }

  /** @param {string} key */
  #onKey(key) {
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[key];
    if (key === "Enter") this.#open(this.#cursor);
    if (!move) return key === "Enter";
    const { ranks, stepNumbers } = this.job.info;
    const [row, column] = this.#cursor ? [this.#cursor.row + move[0], this.#cursor.column + move[1]] : [0, 0];
    if (row in ranks && column in stepNumbers) {
      this.#cursor = { row, column };
      this.surface.reveal(row * this.rowPx, TOP_PX + (row + 1) * this.rowPx);
      this.shell.tooltip.showOn(this.#tip(row, column), this.surface, () => ({
        xPx: LEFT_PX + column * this.#columnPx + Math.min(60, this.#columnPx),
        yPx: TOP_PX + (row + 0.5) * this.rowPx,
      }));
    }
    return true;
  }

  /**
   * @param {number} row
   * @param {number} column
   * @returns {import("../ui/tooltip.js").Tip}
   */
  #tip(row, column) {
    const { ranks, stepNumbers, metrics } = this.job.info;
    const [rank, step] = [ranks[row], stepNumbers[column]];
    return {
      title: `Rank ${rank} · ${this.job.stepName(step)}`,
      rows: metrics.map(({ title, values }) => [title, formatNs(values[row * stepNumbers.length + column])]),
      hint: this.job.hasTimeline(rank, step) ? "A click or Enter opens its timeline." : undefined,
    };
  }

  /** @param {CanvasRenderingContext2D} ctx */
  #draw(ctx) {
    const { ranks, stepNumbers } = this.job.info;
    const { colours } = this.shell.theme;
    const { scrollPx, heightPx, widthPx } = this.surface;
    const [rowPx, columnPx] = [this.rowPx, this.#columnPx];
    const [gapX, gapY] = [columnPx, rowPx].map((px) => Number(px >= 8));
    ctx.lineWidth = 2;
    const leftOf = (/** @type {number} */ column) => Math.round(LEFT_PX + column * columnPx);
    for (const [row, rank] of ranks.entries()) {
      const topPx = TOP_PX + row * rowPx - scrollPx;
      if (topPx + rowPx < TOP_PX || topPx > heightPx) continue;
      ctx.fillStyle = colours.muted;
      if (row % Math.ceil(LABEL_PX / rowPx) === 0)
        ctx.fillText(`Rank ${rank}`, 2, topPx + Math.max(6, rowPx / 2));
      for (const column of stepNumbers.keys()) {
        const ns = this.metric.values[row * stepNumbers.length + column];
        const [leftPx, cellPx] = [leftOf(column), Math.max(1, leftOf(column + 1) - leftOf(column) - gapX)];
        ctx.fillStyle = colours.panel;
        ctx.fillRect(leftPx, topPx, cellPx, rowPx - gapY);
        if (!Number.isNaN(ns)) {
          ctx.fillStyle = this.#colour(ns);
          ctx.fillRect(
            leftPx,
            topPx,
            cellPx * (columnPx > BAR_PX ? ns / (this.#mostNs || 1) : 1),
            rowPx - gapY,
          );
        }
        ctx.fillStyle = ctx.strokeStyle = colours.ink;
        if (rowPx >= LABEL_PX && cellPx > 52) ctx.fillText(formatNs(ns), leftPx + 5, topPx + rowPx / 2);
        if (row === this.#cursor?.row && column === this.#cursor.column)
          ctx.strokeRect(leftPx + 1, topPx + 1, cellPx - 2, rowPx - gapY - 2);
      }
    }
    ctx.clearRect(0, 0, widthPx, TOP_PX);
    ctx.fillStyle = colours.muted;
    const every = Math.ceil((textWidth(this.job.stepName(stepNumbers.at(-1) ?? 0)) + 12) / columnPx);
    for (const [column, step] of stepNumbers.entries()) {
      if (column % every === 0) ctx.fillText(this.job.stepName(step), leftOf(column) + 5 * gapX, TOP_PX / 2);
    }
  }
}

declareTab("job", "steps", (shell, saved) => new HeatMap(shell, saved));
