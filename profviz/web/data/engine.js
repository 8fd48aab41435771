// Turns clicks on a trace into selections, flame graphs and timeline bars. It does not touch the DOM.

import { argumentsAt } from "./arguments.js";
import { CALL, FALLBACK, LISTED, OP_LIKE, WORK } from "./events.js";
import { FlameCosts } from "./flame-costs.js";
import { linkEnds } from "./links.js";
import { follow } from "./related-events.js";
import { gather } from "./rows.js";
import { TimelineEvents } from "./timeline-events.js";
import { Parts } from "./trace-parts.js";

/** @import { Events } from "./events.js" */
/** @import { FlameOptions, Lanes, Pick, PythonFrames, Selection, Store, TraceInfo } from "./types.js" */

export class Engine {
  /** Null if nothing is selected. @type {Selection | null} */
  selection = null;
  /** @type {[key: string, flame: FlameCosts] | null} */
  #lastFlame = null;
  #turn = 0;

  /**
   * @param {Store} store
   * @param {TraceInfo} info
   */
  constructor(store, info) {
    this.store = store;
    this.info = info;
    this.parts = new Parts(store, info);
  }

  /**
   * Select what was clicked. Returns false if a newer selection was made while this one waited for tables.
   * @param {Pick} pick
   */
  async select(pick) {
    const turn = ++this.#turn;
    const picks = [...((pick.by === "related" && this.selection?.picks) || []), pick];
    const found = await this.#find(pick);
    return this.#commit(turn, found && { ...found, picks, ids: gather(found.events.columns.id, found.rows) });
  }

  /**
   * Apply a selection from Python or a saved state. Without `ids`, its recorded clicks are replayed.
   * @param {{ picks?: Pick[], ids?: Int32Array }} selection
   */
  async adopt({ picks = [], ids }) {
    if (!ids) {
      for (const pick of picks) if (!(await this.select(pick))) return false;
      return true;
    }
    const turn = ++this.#turn;
    const events = ids.length ? await this.parts.withEvent(ids[0]) : null;
    return this.#commit(turn, events && { events, rows: events.rowsOf(ids), picks, ids });
  }

  /** @param {FlameOptions} options */
  async flame({ layout, python, metric, step, lane, fold, unfolded }) {
    const options = { layout, python, metric, step, lane, fold, unfolded };
    const [key, tree] = [JSON.stringify(options), this.#treeOf(options)];
    if (this.#lastFlame?.[0] === key) return this.#lastFlame[1];
    const table = await this.store.get("flame", ...tree);
    // A notebook fetches one step's costs at a time. A page has those of all its steps in one table.
    const cells =
      this.info.isCut && step !== null
        ? await this.store.get("cells", ...tree, this.info.blocks ? step : null)
        : table.cells;
    this.#lastFlame = [key, new FlameCosts(table, cells, options)];
    return this.#lastFlame[1];
  }

  /**
   * The flame graph's nodes that contain selected events.
   * @param {FlameCosts} flame
   */
  async selectedFrames(flame) {
    if (!this.selection) return [];
    const { events, rows } = this.selection;
    return flame.frames(rows, events, await this.#nodes(flame, events));
  }

  /**
   * @param {PythonFrames} python
   * @returns {Promise<Lanes>}
   */
  lanes(python) {
    return this.store.get("lanes", this.#frames(python));
  }

  /**
   * @param {Events} events
   * @param {PythonFrames} python
   */
  async placed(events, python) {
    const { lanes } = await this.lanes(python);
    const { rowOf } = await this.store.get("rows", this.#frames(python), events.part);
    const rowCount = lanes.reduce((count, lane) => count + lane.rows, 0);
    return new TimelineEvents(events, rowOf, rowCount);
  }

  /**
   * The names of the selected ops (or kernels, with `device`), as the Ops tab lists them.
   * @param {boolean} device
   */
  selectedOps(device) {
    if (!this.selection) return [];
    const { events, rows } = this.selection;
    const which = device ? "name" : "key";
    const ops = rows.filter((row) => events.is(row, device ? WORK : OP_LIKE));
    const indexes = new Set(ops.map((row) => events.textIndex(row, which)));
    return [...new Set([...indexes].map((index) => events.columns[which].names[index]))];
  }

  /**
   * @param {string} name
   * @param {boolean} device
   * @returns {Promise<import("./types.js").Histogram | undefined>}
   */
  async histogram(name, device) {
    const { names, histograms } = await this.store.get("histograms", device);
    return histograms[names.indexOf(name)];
  }

  /** The recorded arguments of the single selected event. A report does not include them. */
  async selectedArguments() {
    const size = this.selection?.events.columns.argumentRows;
    if (!size || this.selection?.rows.length !== 1) return [];
    const [row, { part }] = [this.selection.rows[0], this.selection.events];
    return argumentsAt((await this.store.get("arguments", part, Math.floor(row / size))).texts, row % size);
  }

  /**
   * @param {number} turn
   * @param {Selection | null} selection
   */
  #commit(turn, selection) {
    if (turn !== this.#turn) return false;
    this.selection = selection?.ids.length ? selection : null;
    this.parts.pinned = this.selection?.events.part ?? Number.NaN;
    return true;
  }

  /** @param {Pick} pick */
  async #find(pick) {
    if (pick.by === "related") {
      const { selection } = this;
      return (
        selection && {
          events: selection.events,
          rows: follow(selection.events, selection.rows, pick.relation),
        }
      );
    }
    if (pick.by === "evidence") {
      const [name, ...path] = pick.path;
      /** @type {import("./types.js").Evidence} */
      const { ids, starts } = path.reduce((part, key) => part[key], await this.store.get(name)).evidence;
      const own = ids.subarray(starts[pick.item], starts[pick.item + 1]);
      if (own.length === 0) return null;
      const events = await this.parts.withEvent(own[0]);
      return { events, rows: events.rowsOf(own), leadId: own[0] };
    }
    if (pick.by === "events" || pick.by === "links") {
      if (pick.ids.length === 0) return null;
      const events = await this.parts.withEvent(pick.ids[0]);
      const rows = events.rowsOf(pick.ids);
      return { events, rows: pick.by === "links" ? linkEnds(events, rows) : rows };
    }
    const step = this.info.steps.find((one) => pick.by === "frame" && one.step === pick.step);
    let events = await (step ? this.parts.withRange([step.startNs, step.endNs]) : this.parts.current());
    let rows = await this.#groupIn(events, pick);
    if (rows.length === 0 && this.info.blocks && !step) {
      // A large trace is loaded piecewise, and the clicked op may be absent. Load a part that has it.
      events = await this.parts.withEvent(await this.#exampleId(pick));
      rows = await this.#groupIn(events, pick);
    }
    return { events, rows };
  }

  /**
   * @param {Events} events
   * @param {Exclude<Pick, { by: "related" | "events" | "links" | "evidence" }>} pick
   */
  async #groupIn(events, pick) {
    if (pick.by === "fallback") return events.named(FALLBACK, "key", (key) => key.endsWith(pick.key));
    if (pick.by === "op")
      return events.named(
        pick.device ? LISTED : CALL,
        pick.device ? "name" : "key",
        (text) => text === pick.key,
      );
    const flame = await this.flame(pick);
    return flame.rows(pick.node, events, await this.#nodes(flame, events));
  }

  /** @param {Pick} pick */
  async #exampleId(pick) {
    if (pick.by === "frame") return (await this.flame(pick)).exampleId(pick.node);
    if (pick.by !== "op") return undefined;
    return (await this.histogram(pick.key, pick.device))?.slowestId.findLast((id) => id >= 0);
  }

  /**
   * @param {FlameCosts} flame
   * @param {Events} events
   */
  #nodes(flame, events) {
    return this.store.get("nodes", ...this.#treeOf(flame.options), events.part);
  }

  /**
   * The parameters of the call tree to request from Python. Options that give the same tree share a request.
   * @param {FlameOptions} options
   */
  #treeOf({ layout, python }) {
    if (layout === "modules") return ["modules", "user"];
    return [layout === "causes" && this.info.hasCauses ? "causes" : "top-down", this.#frames(python)];
  }

  /** @param {PythonFrames} python */
  #frames(python) {
    return this.info.hasPython ? python : "user";
  }
}
