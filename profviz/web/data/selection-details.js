// Computes the times, facts, links and stack that the details pane shows for a selection.

import { BACKWARD, FORWARD } from "../enum-codes.js";
import { counted, formatCount, formatNs, formatShare } from "../ui/format.js";
import { CALL, HOST, UNMEASURED, USER_VISIBLE } from "./events.js";
import { follow, onHost, RELATIONS } from "./related-events.js";
import { sumOf } from "./rows.js";

/** @import { Events } from "./events.js" */
/** @import { Rows } from "./rows.js" */
/** @import { Details, Fact } from "./types.js" */

const MAX_STACK = 40;

/**
 * @param {Events} events
 * @param {Rows} rows At least one.
 * @param {boolean} hasDevice Whether the trace has device work.
 * @returns {Details}
 */
export function describe(events, rows, hasDevice) {
  const links = Object.entries(RELATIONS).flatMap(([relation, [title]]) => {
    const found = follow(events, rows, relation);
    return found.length ? [{ relation, title, label: labelOf(events, found) }] : [];
  });
  const { index, sites = [] } = events.columns.facts.source;
  const weights = weightsOf(events, rows);
  const [costliestSite] = byCost(index, rows, weights)[0];
  return {
    label: labelOf(events, rows),
    name: sharedText(events, rows)?.name ?? null,
    times: timesOf(events, rows, hasDevice),
    facts: factsOf(events, rows, weights),
    site: sites[costliestSite] ?? null,
    links,
    stack: rows.length === 1 ? stackOf(events, onHost(events, rows)[0]) : [],
  };
}

/**
 * @param {Events} events
 * @param {Rows} rows
 */
function sharedText(events, rows) {
  const which = rows.length === 1 ? "name" : "key";
  const [first, { names }] = [events.text(rows[0], which), events.columns[which]];
  return rows.every((row) => names[events.textIndex(row, which)] === first.name) ? first : null;
}

/**
 * @param {Events} events
 * @param {Rows} rows
 */
function labelOf(events, rows) {
  const shared = sharedText(events, rows);
  if (shared) return rows.length === 1 ? shared.label : `${formatCount(rows.length)} × ${shared.label}`;
  return counted(rows.length, "event") + moduleSuffix(events, rows);
}

/**
 * A suffix such as " of layers.3", naming the innermost module or layer group that contains all the events.
 * @param {Events} events
 * @param {Rows} rows
 */
function moduleSuffix({ module, modulePaths, columns }, rows) {
  const { moduleGroups, moduleLabels, groupLabels } = columns;
  const codes = [...new Set(rows.map((row) => module[row]))];
  /** @type {(paths: string[], holder: number, code: number) => boolean} */
  const holds = (paths, holder, code) => `${paths[code] ?? ""}.`.startsWith(`${paths[holder]}.`);
  const holders = [...modulePaths.keys()].filter((one) =>
    codes.every((code) => holds(moduleGroups, one, code)),
  );
  const longest = Math.max(...holders.map((one) => moduleGroups[one].length));
  const instances = holders.filter(
    (one) => moduleGroups[one].length === longest && codes.some((code) => holds(modulePaths, one, code)),
  );
  if (instances.length === 0) return "";
  const [first] = instances;
  return ` of ${instances.length > 1 ? `${groupLabels[first]} ×${instances.length}` : moduleLabels[first]}`;
}

/**
 * The times to list for the events. Totals count only the outermost events, so that nothing counts twice.
 * @param {Events} events
 * @param {Rows} rows
 * @param {boolean} hasDevice
 */
function timesOf(events, rows, hasDevice) {
  const { durNs, deviceNs, startNs } = events.columns;
  const outermost = events.outermost(rows);
  const totalNs = sumOf(durNs, outermost);
  /** @type {[string, string][]} */
  const times = [[rows.length === 1 ? "Duration" : "Total", formatNs(totalNs)]];
  const inPhase = (/** @type {number} */ phase) => outermost.filter((row) => events.phase[row] === phase);
  const [ahead, back] = [FORWARD, BACKWARD].map((phase) => sumOf(durNs, inPhase(phase)));
  if (ahead && back) times.push(["Forward", formatNs(ahead)], ["Backward", formatNs(back)]);
  else if (outermost.length > 1) times.push(["Mean", formatNs(totalNs / outermost.length)]);
  const isHost = (/** @type {number} */ row) => events.is(row, HOST);
  const hosts = outermost.filter(isHost);
  if (hosts.length) {
    // Match the op table, where an op call's self time includes the Python frames inside it.
    const areCalls = rows.every((row) => events.is(row, CALL));
    const restNs = areCalls ? sumOf(events.columns.callSelfRestNs, rows) : 0;
    times.push(["Self", formatNs(sumOf(events.selfNs, rows.filter(isHost)) + restNs)]);
    if (hosts.every((row) => events.is(row, UNMEASURED))) times.push(["Device", "not measured"]);
    else if (hasDevice) times.push(["Device", formatNs(sumOf(deviceNs, hosts))]);
  }
  if (rows.length === 1) {
    const digits = { minimumFractionDigits: 3, maximumFractionDigits: 3 };
    times.push(["Start", `${(startNs[rows[0]] / 1e6).toLocaleString("en-US", digits)} ms`]);
  }
  return times;
}

/**
 * @param {Events} events
 * @param {Rows} rows
 * @param {Float64Array} weights
 * @returns {Details["facts"]}
 */
function factsOf(events, rows, weights) {
  const { facts, links, id } = events.columns;
  const module = byGroup(events, rows, weights) ?? facts.module;
  const found = Object.values({ ...facts, module }).map((fact) => ({
    title: fact.title,
    text: factText(fact, rows, weights),
    isLong: fact.isLong,
  }));
  if (rows.length === 1) {
    const link = links.node.findIndex((node, at) => node === rows[0] || links.outer[at] === rows[0]);
    found.push({ title: "Link", text: links.remarks[links.how[link]] ?? "", isLong: true });
    found.push({ title: "Event id", text: String(id[rows[0]]), isLong: false });
  }
  return found.filter(({ text }) => text !== "");
}

/**
 * The details pane's "Module" line, with repeated layers grouped. Null if one module has most of the time.
 * @param {Events} events
 * @param {Rows} rows
 * @param {Float64Array} weights
 * @returns {Fact | null}
 */
function byGroup({ module, columns }, rows, weights) {
  const { facts, moduleGroups: names } = columns;
  if (2 * byCost(module, rows, weights)[0][1] > sum(weights) || rows.length === 1) return null;
  const first = names.map((group) => names.indexOf(group));
  return { ...facts.module, names, index: Int32Array.from(module, (code) => first[code] ?? -1) };
}

/**
 * One column of the selected events as text. If their values differ, it names the one with the most time.
 * @param {Fact} fact
 * @param {Rows} rows
 * @param {Float64Array} weights
 */
function factText({ index, names, ofSeveral }, rows, weights) {
  const sorted = byCost(index, rows, weights);
  if (ofSeveral === "range") sorted.sort(([one], [other]) => one - other);
  const texts = sorted.filter(([code]) => code >= 0).map(([code]) => names?.[code] ?? String(code));
  if (texts.length === 0 || sorted.length === 1 || ofSeveral === "all") return texts.join(", ");
  if (ofSeveral === "range") return texts.length > 1 ? `${texts[0]} to ${texts.at(-1)}` : texts[0];
  const [code, ns] = sorted[0];
  const share = formatShare(ns, sum(weights));
  const others = texts.length - Number(code >= 0);
  return `${code < 0 ? "none" : texts[0]} for ${share} of the time; ${others ? counted(others, "other") : "else none"}`;
}

/**
 * The distinct values that the events have in a column, each with its total duration, longest first.
 * @param {Fact["index"]} index
 * @param {Rows} rows
 * @param {Float64Array} weights
 */
function byCost(index, rows, weights) {
  /** @type {Map<number, number>} */
  const costs = new Map();
  for (const [at, row] of rows.entries()) costs.set(index[row], (costs.get(index[row]) ?? 0) + weights[at]);
  return [...costs].sort(([one, ones], [other, others]) => others - ones || one - other);
}

/**
 * Each selected event's duration, less that of the selected events inside it. Otherwise a wrapper around
 * the whole step would stand for all of them.
 * @param {Events} events
 * @param {Rows} rows
 */
function weightsOf({ parent, size, columns: { durNs } }, rows) {
  const weights = Float64Array.from(rows, (row) => durNs[row]);
  if (rows.length < 2) return weights;
  // For each event, the position in `rows` of itself or its closest selected ancestor.
  const holder = new Int32Array(size).fill(-1);
  for (const [at, row] of rows.entries()) holder[row] = at;
  for (let row = rows[0]; row < size; row++) {
    const above = holder[parent[row]] ?? -1;
    if (holder[row] < 0) holder[row] = above;
    else if (above >= 0) weights[above] -= durNs[row];
  }
  return weights;
}

/** @param {Float64Array} weights */
const sum = (weights) => weights.reduce((total, ns) => total + ns, 0);

/**
 * An event's callers, innermost first. Consecutive library frames become one entry without an id.
 * @param {Events} events
 * @param {number | undefined} row
 */
function stackOf(events, row) {
  /** @type {Details["stack"]} */
  const stack = [];
  let above = events.parent[row ?? -1];
  for (; above >= 0 && stack.length < MAX_STACK; above = events.parent[above]) {
    const [{ name, label }, last] = [events.text(above, "name"), stack.at(-1)];
    if (events.is(above, USER_VISIBLE)) stack.push({ id: events.columns.id[above], label, name });
    else if (last?.id === null) last.name += `\n${name}`;
    else stack.push({ id: null, label: "…", name });
  }
  return stack;
}
