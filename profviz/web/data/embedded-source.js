// The data source of a report: answers that Python embedded, and for a trace, sums over its columns.

import { describe } from "./describe.js";
import { CALL, distinct, Events, FALLBACK, OP_LIKE, WORK } from "./events.js";
import { SummedFlame } from "./flame-sums.js";
import { EmbeddedTimeline } from "./timeline-sums.js";

/** @import { FlameOptions, Info, Links, Pick, Queries, Source } from "../types.js" */
/** @import { TraceData } from "./types.js" */
/** @typedef {{ [Q in keyof Queries]?: (params: Queries[Q][0]) => Queries[Q][1] }} Answerers */

/** @type {(query: string, params: object) => string} */
const keyOf = (query, params) => JSON.stringify([query, Object.entries(params).sort()]);

/** @implements {Source} */
export class EmbeddedSource {
  /** The clicks that led to the selection, which are far shorter than its ids. @type {Pick[]} */
  picks = [];
  /** @type {(() => void)[]} */
  #listeners = [];

  /** @param {{ answers: [string, object, unknown][], trace?: TraceData }} data */
  constructor({ answers, trace }) {
    this.answers = new Map(answers.map(([query, params, answer]) => [keyOf(query, params), answer]));
    const info = /** @type {Info} */ (this.answers.get(keyOf("info", {})));
    this.answerers = trace ? answerers(trace, info) : {};
  }

  /** @type {Source["ask"]} */
  ask = async (query, params) => {
    const answer = this.answers.get(keyOf(query, params)) ?? this.answerers[query]?.(params);
    if (answer === undefined) throw new Error("This report does not hold that view.");
    if (query === "select") {
      const pick = /** @type {Pick} */ (params);
      this.picks = [...(pick.by === "related" ? this.picks : []), pick];
      for (const listener of this.#listeners) listener();
    }
    return /** @type {any} */ (answer);
  };

  /** @param {() => void} listener */
  onSelection(listener) {
    this.#listeners.push(listener);
  }
}

/**
 * @param {TraceData} data
 * @param {Info} info
 * @returns {Answerers}
 */
function answerers(data, info) {
  const events = new Events(data);
  /** @type {number[]} */
  let selection = [];
  /** @type {[string, SummedFlame] | null} */
  let lastFlame = null;

  /** @param {FlameOptions} options */
  const flame = ({ layout, python, metric, step, lane }) => {
    const options = { layout, python, metric, step, lane };
    const name = `${layout === "causes" && info.hasCauses ? layout : "top-down"} ${info.hasPython ? python : "user"}`;
    const key = keyOf("", options);
    if (lastFlame?.[0] !== key)
      lastFlame = [key, new SummedFlame(data.flames[layout === "modules" ? layout : name], options, events)];
    return lastFlame[1];
  };
  const timeline = (/** @type {string} */ python) =>
    new EmbeddedTimeline(data.timelines[info.hasPython ? python : "user"], events);
  /** @type {(row: number, device: boolean) => string} */
  const opName = (row, device) => events.text(row, device ? "name" : "key").name;

  /** @param {Pick} pick */
  const rowsOf = (pick) => {
    if (pick.by === "events") return pick.ids.map((id) => events.rowOf(id));
    if (pick.by === "frame") return flame(pick).rows(pick.node);
    if (pick.by === "module") return events.ofModule(pick.path);
    if (pick.by === "related") return events.follow(selection, pick.relation);
    if (pick.by === "fallback")
      return events.where((row) => events.is(row, FALLBACK) && opName(row, false).endsWith(pick.key));
    if (pick.by === "op") {
      return events.where(
        (row) => events.is(row, pick.device ? WORK : CALL) && opName(row, pick.device) === pick.key,
      );
    }
    const nodes = new Set(pick.ids.map((id) => events.rowOf(id)));
    return events.allLinks
      .filter(({ node }) => nodes.has(node))
      .flatMap(({ forward, outer }) => [forward, outer]);
  };

  return {
    select: (pick) => {
      selection = distinct(rowsOf(pick));
      return {};
    },
    details: () => ({ details: selection.length ? describe(events, selection, info, data.relations) : null }),
    flame: (options) => flame(options).tree,
    flame_marks: (options) => flame(options).marks(selection),
    lanes: ({ python }) => ({ lanes: timeline(python).lanes }),
    slices: ({ python, window, layer, search }) =>
      timeline(python).slices(
        layer === "selection" ? selection : timeline(python).matches(search ?? ""),
        window,
      ),
    arrows: ({ python }) => timeline(python).arrows(selection),
    find: ({ python, search, direction }) => timeline(python).find(selection, search, direction),
    range: ({ python, window }) => timeline(python).totals(window),
    links: ({ step }) => linksOf(data.links, step),
    link_marks: () => {
      const selected = new Set(selection);
      const own = events.allLinks.filter(({ node, outer }) => selected.has(node) || selected.has(outer));
      const nodes = distinct([...events.linksOf(selection), ...own].map(({ node }) => node));
      const { id, step } = events.columns;
      const steps = [...new Set(nodes.map((row) => step[row]))].sort((one, other) => one - other);
      return { backwardId: Int32Array.from(nodes, (row) => id[row]), steps };
    },
    spread: ({ device }) => {
      const rows = selection.filter((row) => events.is(row, device ? WORK : OP_LIKE));
      const selected = [...new Set(rows.map((row) => opName(row, device)))];
      const found =
        selected.length === 1 && data.histograms[Number(device)].find(([name]) => name === selected[0]);
      return { selected, histogram: found ? found[1] : null };
    },
  };
}

/**
 * @param {TraceData["links"]} links
 * @param {number | null} step
 * @returns {Links}
 */
function linksOf({ step: steps, moduleParents, ...columns }, step) {
  /** @type {(value: any) => any} */
  const cut = (value) => {
    if (value.BYTES_PER_ELEMENT)
      return value.filter((/** @type {number} */ _, /** @type {number} */ link) => steps[link] === step);
    return Array.isArray(value)
      ? value
      : Object.fromEntries(Object.entries(value).map(([key, item]) => [key, cut(item)]));
  };
  return { ...(step === null ? columns : cut(columns)), moduleParents };
}
