import { el, fill } from "./dom.js";
import { roving } from "./focus.js";
import { unbroken } from "./format.js";

/** @typedef {{ what: string, remedy: string, isClickable: boolean }} Finding */

/**
 * Fill `section` with a button for each finding.
 * @param {HTMLElement} section
 * @param {Finding[]} findings
 * @param {string} title What a click does.
 * @param {(item: number, figure: [string, string]) => void} pick
 */
export function listFindings(section, findings, title, pick) {
  const buttons = findings.map(({ what, remedy, isClickable }, item) =>
    el(
      "button",
      // Fragmentation has nothing to select, nor has a slowdown that only the history shows.
      isClickable
        ? { onclick: () => pick(item, ["Finding", unbroken(what)]), title }
        : { ariaDisabled: "true" },
      unbroken(what),
      " ",
      el("span", "pv-muted", unbroken(remedy)),
    ),
  );
  fill(section, ...buttons);
  roving(section);
  section.hidden = buttons.length === 0;
}
