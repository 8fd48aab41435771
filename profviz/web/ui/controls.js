import { el, fill, styled, svg } from "./dom.js";

/** @import { TraceInfo, PythonFrames } from "../data/types.js" */

/**
 * A segmented control: a row of buttons of which exactly one is pressed.
 * @template T
 * @param {string} label
 * @param {[value: T, text: string, title?: string][]} choices
 * @param {T} value
 * @param {(value: T) => void} onChange
 */
export function segmented(label, choices, value, onChange) {
  const buttons = choices.map(([choice, text, title]) => {
    const button = el("button", { ariaPressed: String(choice === value), title: title ?? "" }, text);
    button.onclick = () => {
      for (const other of buttons) other.ariaPressed = String(other === button);
      onChange(choice);
    };
    return button;
  });
  return el("div", { className: "pv-segmented", role: "group", ariaLabel: label }, ...buttons);
}

/**
 * @template T
 * @param {string} label
 * @param {[value: T, text: string][]} choices
 * @param {T} value
 * @param {(value: T) => void} onChange
 */
export function dropdown(label, choices, value, onChange, hidden = false) {
  const options = choices.map(([choice, text]) => el("option", { selected: choice === value }, text));
  const select = el("select", { ariaLabel: label, title: label, hidden }, ...options);
  select.onchange = () => onChange(choices[select.selectedIndex][0]);
  return select;
}

/**
 * @param {TraceInfo} info
 * @param {number | null} step
 * @param {(step: number | null) => void} onChange
 */
export function stepMenu(info, step, onChange) {
  /** @type {[number | null, string][]} */
  const choices = info.steps.map((one) => [
    one.step,
    `Step ${one.step}${one.stage ? ` (${one.stage})` : ""}`,
  ]);
  return dropdown("Step", [[null, "All steps"], ...choices], step, onChange, choices.length === 0);
}

/**
 * @param {TraceInfo} info
 * @param {PythonFrames} python
 * @param {(python: PythonFrames) => void} onChange
 */
export function pythonMenu(info, python, onChange) {
  return dropdown("Python frames", PYTHON_CHOICES, python, onChange, !info.hasPython);
}

/**
 * What to say if a search finds nothing in a view that may hide some Python frames.
 * @param {TraceInfo} info
 * @param {PythonFrames} python
 */
export function noMatch(info, python) {
  return info.hasPython && python !== "all" ? "No match. All Python has more" : "No match";
}

/**
 * @param {{ hasRepeats: boolean }} info
 * @param {boolean} fold
 * @param {(fold: boolean) => void} onChange
 */
export function foldMenu(info, fold, onChange) {
  /** @type {[boolean, string][]} */
  const choices = [
    [true, "Fold repeats"],
    [false, "Each layer"],
  ];
  return dropdown("Repeated layers", choices, fold, onChange, !info.hasRepeats);
}

/**
 * @param {string} title
 * @param {string} path The SVG path of a 16 px line icon.
 * @param {() => void} onclick
 */
export function iconButton(title, path, onclick) {
  const icon = svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: path }));
  return el("button", { className: "pv-icon", title, ariaLabel: title, onclick }, icon);
}

/** @param {[text: string, colour: string, onclick?: () => unknown][]} entries These replace the content of `element`. */
export function legend(entries, element = el("div", "pv-legend")) {
  const swatch = (/** @type {string} */ background) => styled(el("i"), { background });
  const keys = entries.map(([text, colour, onclick = null]) =>
    el(onclick ? "button" : "span", { className: "pv-key", onclick }, swatch(colour), text),
  );
  fill(element, ...keys);
  return element;
}

/** @type {[PythonFrames, string][]} */
export const PYTHON_CHOICES = [
  ["user", "Your Python"],
  ["all", "All Python"],
  ["none", "No Python"],
];
