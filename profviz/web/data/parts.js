// Which of a trace's events are held. views/explorer/trace/parts.py says what a part is.

import { Events } from "./events.js";
import { firstAtLeast } from "./rows.js";

/** @import { Name, Store, TraceInfo } from "./types.js" */

// The kinds of table that belong to one part, and where in their names its number stands.
/** @type {Record<string, number | undefined>} */
const PART_AT = { events: 1, arguments: 1, rows: 2, nodes: 3 };
// A part reaches this many blocks past the range that it was fetched for, so that panning needs no other.
const SPARE_BLOCKS = 4;

export class Parts {
  /** @type {Map<number, Promise<Events>>} */
  #events = new Map();
  /** @type {Promise<unknown>} */
  #fetching = Promise.resolve();
  #lastRange = 0;
  /** The part that the selection is in, which stays when another is fetched. */
  pinned = Number.NaN;
  /** Called when another part has become the current one. */
  onMove = () => {};

  /**
   * @param {Store} store
   * @param {TraceInfo} info
   */
  constructor(store, { firstPart, blocks }) {
    this.store = store;
    this.blocks = blocks;
    /** The part that was last looked at. */
    this.number = firstPart;
  }

  current() {
    return this.#load(this.number);
  }

  /**
   * The name of a table, for the current part if it belongs to one.
   * @param {Name} name
   */
  renamed(name) {
    const at = PART_AT[name[0]];
    return at === undefined ? name : /** @type {Name} */ (name.with(at, this.number));
  }

  /**
   * The current part if it has an event, else the one that has it.
   * @param {number | undefined} id
   */
  async withEvent(id) {
    const { blocks } = this;
    if (!blocks || id === undefined) return this.current();
    const block = firstAtLeast(blocks.id, id + 1) - 1;
    const isNear = block >= this.number && block < this.number + blocks.inPart;
    if (isNear || (this.#events.has(this.number) && (await this.current()).rowsOf([id]).length))
      return this.current();
    return this.#moveTo(() => this.#around(block, block));
  }

  /**
   * Whether one part can hold the events of a range of time.
   * @param {number[]} range
   */
  canHold(range) {
    const [first, last] = this.#blocksOf(range);
    return last - first < (this.blocks?.inPart ?? Infinity) - SPARE_BLOCKS;
  }

  /**
   * The part that has the events of a range, or as many around its middle as fit.
   * @param {number[]} range
   */
  withRange(range) {
    const [first, last] = this.#blocksOf(range);
    const isHeld = !this.blocks || (first >= this.number && last < this.number + this.blocks.inPart);
    if (isHeld) return this.current();
    // Of the ranges that were looked at while the kernel was busy, only the last is fetched.
    this.#lastRange = this.#around(first, last);
    return this.#moveTo(() => this.#lastRange);
  }

  /** @param {number[]} range */
  #blocksOf(range) {
    const starts = this.blocks?.startNs ?? [];
    return range.map((ns) => Math.max(0, firstAtLeast(starts, ns) - 1));
  }

  /**
   * The number of the part that has these blocks in its middle.
   * @param {number} first
   * @param {number} last
   */
  #around(first, last) {
    const { id, inPart } = /** @type {NonNullable<TraceInfo["blocks"]>} */ (this.blocks);
    return Math.max(0, Math.min(Math.floor((first + last + 1 - inPart) / 2), id.length - inPart));
  }

  /**
   * One part is fetched at a time.
   * @param {() => number} wanted Asked when its turn has come.
   * @returns {Promise<Events>}
   */
  #moveTo(wanted) {
    const moved = this.#fetching.then(async () => {
      const number = wanted();
      const events = await this.#load(number);
      this.number = number;
      this.#dropOthers();
      this.onMove();
      return events;
    });
    this.#fetching = moved.catch(() => {});
    return moved;
  }

  #dropOthers() {
    const isOther = (/** @type {unknown} */ number) => number !== this.number && number !== this.pinned;
    for (const number of this.#events.keys()) if (isOther(number)) this.#events.delete(number);
    this.store.drop((name) => {
      const at = PART_AT[name[0]];
      return at !== undefined && isOther(name[at]);
    });
  }

  /** @param {number} number */
  #load(number) {
    let events = this.#events.get(number);
    if (!events) {
      events = this.store.get("events", number).then((columns) => new Events(columns, number));
      this.#events.set(number, events);
      events.catch(() => this.#events.delete(number));
    }
    return events;
  }
}
