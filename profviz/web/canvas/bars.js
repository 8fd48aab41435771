// Draw and pick rows of bars. The cost follows the pixels in view, not the number of bars.

/** @import { Bars } from "../types.js" */
/** @import { Viewport } from "./viewport.js" */

const LABEL_PADDING_PX = 4;
const LEAST_LABEL_PX = 22;
const PICK_SLACK_PX = 3;

/**
 * The first index in a range whose value is at least `wanted`.
 * @param {ArrayLike<number>} sorted
 * @param {number} wanted
 */
export function firstAtLeast(sorted, wanted, from = 0, to = sorted.length) {
  let [low, high] = [from, to];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Visit the bars of a row that show. Each is at least a pixel wide; others on its pixel are skipped.
 * @param {Bars} bars
 * @param {number} row
 * @param {Viewport} viewport
 * @param {number} widthPx
 * @param {(bar: number, leftPx: number, rightPx: number) => void} visit
 */
export function eachVisible({ rowStarts, start, end }, row, viewport, widthPx, visit) {
  const { low, high } = viewport;
  const pxPerUnit = widthPx / (high - low);
  const stop = rowStarts[row + 1];
  let bar = firstAtLeast(end, low, rowStarts[row], stop);
  let paintedPx = 0;
  while (bar < stop && start[bar] <= high) {
    const leftPx = Math.max(paintedPx, Math.min(widthPx - 1, Math.round((start[bar] - low) * pxPerUnit)));
    paintedPx = Math.max(leftPx + 1, Math.min(widthPx, Math.round((end[bar] - low) * pxPerUnit)));
    // A neighbour that only touches the edge of the view is not in it.
    if (start[bar] === end[bar] || (end[bar] > low && start[bar] < high)) visit(bar, leftPx, paintedPx);
    else paintedPx = leftPx;
    const nextValue = low + (paintedPx + 0.5) / pxPerUnit;
    bar += 1;
    if (bar < stop && end[bar] < nextValue) bar = firstAtLeast(end, nextValue, bar, stop);
  }
}

/**
 * Paint a row. Slivers of one colour that touch become one rectangle.
 * @param {CanvasRenderingContext2D} pen
 * @param {Bars} bars
 * @param {number} row
 * @param {Viewport} viewport
 * @param {{ widthPx: number, topPx: number, heightPx: number }} box
 * @param {(bar: number) => string} colourOf
 * @param {(bar: number, leftPx: number, widthPx: number) => void} [decorate] For bars with room for more.
 */
export function paintRow(pen, bars, row, viewport, { widthPx, topPx, heightPx }, colourOf, decorate) {
  let [runLeftPx, runRightPx, runColour] = [0, 0, ""];
  const flush = () => {
    if (runRightPx === runLeftPx) return;
    pen.fillStyle = runColour;
    pen.fillRect(runLeftPx, topPx, runRightPx - runLeftPx, heightPx);
    runLeftPx = runRightPx;
  };
  eachVisible(bars, row, viewport, widthPx, (bar, leftPx, rightPx) => {
    const colour = colourOf(bar);
    if (colour !== runColour || leftPx !== runRightPx) {
      flush();
      [runLeftPx, runColour] = [leftPx, colour];
    }
    const isWide = rightPx - leftPx > 3;
    runRightPx = isWide ? rightPx - 1 : rightPx;
    if (!isWide) return;
    flush();
    decorate?.(bar, leftPx, runRightPx - leftPx);
  });
  flush();
}

/**
 * The bar of a row under a pixel, or a thin one close to it; else -1.
 * @param {Bars} bars
 * @param {number} row
 * @param {Viewport} viewport
 * @param {number} widthPx
 * @param {number} xPx
 */
export function barAt({ rowStarts, start, end }, row, viewport, widthPx, xPx) {
  if (row < 0 || row + 1 >= rowStarts.length) return -1;
  const value = viewport.at(xPx / widthPx);
  const next = firstAtLeast(end, value, rowStarts[row], rowStarts[row + 1]);
  const ahead = next < rowStarts[row + 1] ? start[next] - value : Infinity;
  const behind = next > rowStarts[row] ? value - end[next - 1] : Infinity;
  if (Math.min(ahead, behind) > (PICK_SLACK_PX * viewport.span) / widthPx) return -1;
  return ahead <= behind ? next : next - 1;
}

/** @type {Map<string, number>} */
const widths = new Map();

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 */
export function textWidth(pen, text) {
  const key = pen.font[0] + text;
  if (widths.size > 20_000) widths.clear();
  const width = widths.get(key) ?? pen.measureText(text).width;
  widths.set(key, width);
  return width;
}

/**
 * As much of a text as fits. A namespace goes first, since `aten::` says less than what follows it.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} roomPx
 */
export function fitted(pen, text, roomPx) {
  if (textWidth(pen, text) <= roomPx) return text;
  const bare = text.replace(/^(?:\w+::|evaluate )/, "");
  const fullPx = textWidth(pen, bare);
  if (fullPx <= roomPx) return bare;
  for (let length = Math.floor((bare.length * roomPx) / fullPx); length >= 3; length--) {
    const cut = `${bare.slice(0, length)}…`;
    if (textWidth(pen, cut) <= roomPx) return cut;
  }
  return "";
}

/**
 * Write a label in a bar, and after it a fainter figure if that fits too.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} label
 * @param {() => string} figure
 * @param {number} leftPx
 * @param {number} middlePx
 * @param {number} widthPx
 */
export function writeLabel(pen, label, figure, leftPx, middlePx, widthPx) {
  if (widthPx < LEAST_LABEL_PX) return;
  const roomPx = widthPx - 2 * LABEL_PADDING_PX;
  const text = fitted(pen, label, roomPx);
  pen.fillText(text, leftPx + LABEL_PADDING_PX, middlePx);
  const usedPx = textWidth(pen, text) + 8;
  if (roomPx - usedPx < 28 || textWidth(pen, figure()) > roomPx - usedPx) return;
  const alpha = pen.globalAlpha;
  pen.globalAlpha = 0.8 * alpha;
  pen.fillText(figure(), leftPx + LABEL_PADDING_PX + usedPx, middlePx);
  pen.globalAlpha = alpha;
}
