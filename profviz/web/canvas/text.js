// Measure, shorten and write labels.

import { FONT } from "../ui/theme.js";

const LABEL_PADDING_PX = 4;
const LEAST_LABEL_PX = 22;
const MAX_REMEMBERED = 20_000;
const MODULE_PATH = /^[a-z_][\w.]*$/;
// An index alone says nothing, so `blocks.2` is one part.
const FIRST_PART = /^\w+(?:\.\d+)*\.(?=[A-Za-z_])/;

/**
 * A pen for each font, since reading a pen's font costs more than measuring.
 * @type {Map<string, { pen: OffscreenCanvasRenderingContext2D, widths: Map<string, number> }>}
 */
const rulers = new Map();

/** @param {string} text */
export function textWidth(text, font = FONT) {
  let ruler = rulers.get(font);
  if (!ruler) {
    const pen = Object.assign(new OffscreenCanvas(1, 1).getContext("2d") ?? {}, { font });
    ruler = { pen: /** @type {OffscreenCanvasRenderingContext2D} */ (pen), widths: new Map() };
    rulers.set(font, ruler);
  }
  let width = ruler.widths.get(text);
  if (width === undefined) {
    if (ruler.widths.size > MAX_REMEMBERED) ruler.widths.clear();
    width = ruler.pen.measureText(text).width;
    ruler.widths.set(text, width);
  }
  return width;
}

/**
 * As much of a text as fits. What says least goes first: `aten::`, a file, the start of a module's path.
 * @param {string} text
 * @param {number} roomPx
 */
export function fitted(text, roomPx, font = FONT) {
  if (textWidth(text, font) <= roomPx) return text;
  let bare = text.replace(/^(?:\w+::|evaluate )| \([^()]*:\d+\)$/g, "");
  if (MODULE_PATH.test(bare)) {
    while (textWidth(bare, font) > roomPx && FIRST_PART.test(bare)) bare = bare.replace(FIRST_PART, "");
  }
  const fullPx = textWidth(bare, font);
  if (fullPx <= roomPx) return bare;
  for (let length = Math.floor((bare.length * roomPx) / fullPx); length >= 3; length--) {
    const cut = `${bare.slice(0, length)}…`;
    if (textWidth(cut, font) <= roomPx) return cut;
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
  const text = fitted(label, roomPx);
  if (!text) return;
  pen.fillText(text, leftPx + LABEL_PADDING_PX, middlePx);
  const usedPx = textWidth(text) + 8;
  if (roomPx - usedPx < 28 || textWidth(figure()) > roomPx - usedPx) return;
  const alpha = pen.globalAlpha;
  pen.globalAlpha = 0.8 * alpha;
  pen.fillText(figure(), leftPx + LABEL_PADDING_PX + usedPx, middlePx);
  pen.globalAlpha = alpha;
}
