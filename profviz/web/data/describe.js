// The details pane's answer. views/explorer/details.py is its twin, under a parity test.

import { BACKWARD, FORWARD } from "../codes.js";
import { counted, formatCount, formatNs } from "../ui/format.js";
import { HOST, UNMEASURED, USER_VISIBLE } from "./events.js";

/** @import { Details, Info } from "../types.js" */
/** @import { Events } from "./events.js" */

const MAX_STACK = 40;

/**
 * @param {ArrayLike<number>} column
 * @param {number[]} rows
 */
export const sumOf = (column, rows) => rows.reduce((sum, row) => sum + column[row], 0);

/**
 * @param {Events} events
 * @param {number[]} rows
 * @param {Info} info
 * @param {[relation: string, title: string][]} relations
 * @returns {Details}
 */
export function describe(events, rows, info, relations) {
  const links = relations.flatMap(([relation, title]) => {
    const found = events.follow(rows, relation);
    return found.length ? [{ relation, title, label: labelOf(events, found) }] : [];
  });
  return {
    label: labelOf(events, rows),
    name: sharedText(events, rows)?.name ?? null,
    times: timesOf(events, rows, info),
    facts: factsOf(events, rows, info),
    links,
    stack: rows.length === 1 ? stackOf(events, events.onHost(rows)[0]) : [],
    args: [],
  };
}

/**
 * @param {Events} events
 * @param {number[]} rows
 */
function sharedText(events, rows) {
  const which = rows.length === 1 ? "name" : "key";
  const first = events.text(rows[0], which);
  return rows.every((row) => events.text(row, which).name === first.name) ? first : null;
}

/**
 * @param {Events} events
 * @param {number[]} rows
 */
function labelOf(events, rows) {
  const shared = sharedText(events, rows);
  if (shared) return rows.length === 1 ? shared.label : `${formatCount(rows.length)} × ${shared.label}`;
  const { module, moduleLabels } = events.columns;
  const paths = [...new Set(rows.map((row) => module.index[row]))].map(
    (code) => `${module.names[code] ?? ""}.`,
  );
  const holders = module.names.filter((holder) => paths.every((path) => path.startsWith(`${holder}.`)));
  const innermost = module.names.indexOf(holders.sort((one, other) => other.length - one.length)[0]);
  return counted(rows.length, "event") + (innermost < 0 ? "" : ` of ${moduleLabels[innermost]}`);
}

/**
 * @param {Events} events
 * @param {number[]} rows
 * @param {Info} info
 */
function timesOf(events, rows, info) {
  const { durNs, deviceNs, phase, startNs } = events.columns;
  const outermost = events.outermost(rows);
  const totalNs = sumOf(durNs, outermost);
  /** @type {[string, string][]} */
  const times = [[rows.length === 1 ? "Duration" : "Total", formatNs(totalNs)]];
  const [ahead, back] = [FORWARD, BACKWARD].map((code) =>
    sumOf(
      durNs,
      outermost.filter((row) => phase[row] === code),
    ),
  );
  if (ahead && back) times.push(["Forward", formatNs(ahead)], ["Backward", formatNs(back)]);
  else if (outermost.length > 1) times.push(["Mean", formatNs(totalNs / outermost.length)]);
  const isHost = (/** @type {number} */ row) => events.is(row, HOST);
  const onHost = outermost.filter(isHost);
  if (onHost.length) {
    times.push(["Self", formatNs(sumOf(events.selfNs, rows.filter(isHost)))]);
    if (onHost.every((row) => events.is(row, UNMEASURED))) times.push(["Device", "not measured"]);
    else if (info.hasDevice) times.push(["Device", formatNs(sumOf(deviceNs, onHost))]);
  }
  if (rows.length === 1) {
    const digits = { minimumFractionDigits: 3, maximumFractionDigits: 3 };
    times.push(["Start", `${(startNs[rows[0]] / 1e6).toLocaleString("en-US", digits)} ms`]);
  }
  return times;
}

/**
 * @param {Events} events
 * @param {number[]} rows
 * @param {Info} info
 */
function factsOf(events, rows, info) {
  const { module, source, shapes, thread, phase, kind, step, id } = events.columns;
  /** The codes that occur, commonest first. @param {ArrayLike<number>} column */
  const codes = (column) => {
    const counts = new Map();
    for (const row of rows) if (column[row] >= 0) counts.set(column[row], (counts.get(column[row]) ?? 0) + 1);
    return [...counts.keys()].sort((one, other) => counts.get(other) - counts.get(one) || one - other);
  };
  const commonest = (/** @type {import("./types.js").Coded} */ { index, names }) => {
    const [first, ...others] = codes(index);
    return (names[first] ?? "") + (others.length ? ` and ${counted(others.length, "other")}` : "");
  };
  const steps = codes(step).sort((one, other) => one - other);
  const link =
    rows.length === 1 ? events.allLinks.find(({ node, outer }) => [node, outer].includes(rows[0])) : null;
  /** @type {[string, string][]} */
  const facts = [
    ["Module", commonest(module)],
    ["Source", commonest(source)],
    ["Shapes", commonest(shapes)],
    [
      "Phase",
      codes(phase)
        .map((code) => info.phases[code].name)
        .join(", "),
    ],
    [
      "Kind",
      codes(kind)
        .map((code) => info.kinds[code].name)
        .join(", "),
    ],
    ["Step", steps.length > 1 ? `${steps[0]} to ${steps.at(-1)}` : steps.join()],
    ["Thread", commonest(thread)],
    ["Link", link?.remark ?? ""],
    ["Event id", rows.length === 1 ? String(id[rows[0]]) : ""],
  ];
  return facts.filter(([, value]) => value !== "");
}

/**
 * @param {Events} events
 * @param {number | undefined} row
 */
function stackOf(events, row) {
  /** @type {Details["stack"]} */
  const stack = [];
  for (
    let above = events.parent[row ?? -1];
    above >= 0 && stack.length < MAX_STACK;
    above = events.parent[above]
  ) {
    const [{ name, label }, last] = [events.text(above, "name"), stack.at(-1)];
    if (events.is(above, USER_VISIBLE)) stack.push({ id: events.columns.id[above], label, name });
    else if (last?.id === null) last.name += `\n${name}`;
    else stack.push({ id: null, label: "…", name });
  }
  return stack;
}
