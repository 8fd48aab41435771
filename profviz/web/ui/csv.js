import { download } from "./dom.js";

/** @typedef {string | number | boolean | null} Cell */

/** @param {Cell} value */
function field(value) {
  if (typeof value !== "string") return value === null || Number.isNaN(value) ? "" : String(value);
  // A spreadsheet would run text that starts like this as a formula.
  const text = /^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : value;
  return /[",;\r\n\t]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/**
 * @param {string} name
 * @param {Cell[][]} rows The titles first.
 */
export function downloadCsv(name, rows) {
  const text = rows.map((row) => `${row.map(field).join(",")}\r\n`).join("");
  download(new Blob([text], { type: "text/csv" }), `${name.toLowerCase().replaceAll(" ", "-")}.csv`);
}
