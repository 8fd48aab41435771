// Fetches the explorer's tables from the Jupyter kernel. views/notebook/widget.py is the other end.

import { unpack } from "../data/unpack.js";

/** @import { Name, Pick } from "../data/types.js" */
/** @import { Host, SharedSelection } from "../types.js" */

/**
 * The methods of anywidget's model that we use.
 * @typedef {object} Model
 * @property {(name: string) => any} get
 * @property {(name: string, value: unknown) => void} set
 * @property {() => void} save_changes
 * @property {(message: unknown, callbacks?: undefined, buffers?: ArrayBuffer[]) => void} send
 * @property {(event: string, listener: (message: any, buffers: DataView[]) => void) => void} on
 * @property {(event: string, listener: (message: any, buffers: DataView[]) => void) => void} off
 * @property {any} [widget_manager]
 *
 * @typedef {{ resolve: (bytes: ArrayBuffer) => void, reject: (error: Error) => void, isBegun: boolean }} Request
 * @typedef {{ name: Name, bytes: Promise<ArrayBuffer>, table?: Promise<any> }} Held
 */

const GONE = "This needs the kernel, which was restarted or shut down. Run this cell again.";

/**
 * Fetches tables from the Jupyter kernel. They stay compressed until first used, to save memory.
 * @implements {Host}
 */
export class KernelHost {
  // A widget may be shown several times and every copy gets every message, so each copy has its own id.
  #view = Math.random().toString(36).slice(2);
  #count = 0;
  #isGone = false;
  /** @type {Map<string, Request>} */
  #requests = new Map();
  /** @type {Map<string, Held>} */
  #held = new Map();
  /** The ids of the clicks that the kernel has not yet acknowledged. @type {Set<string>} */
  #clicks = new Set();
  /** @type {(names: Name[]) => void} */
  #takeContents = () => {};
  /** @type {Promise<Name[]>} */
  #contents = new Promise((resolve) => {
    this.#takeContents = resolve;
  });
  /** @type {SharedSelection | null} */
  #missed = null;
  /** @type {(selection: SharedSelection) => void} */
  #listener = (selection) => {
    this.#missed = selection;
  };

  /**
   * @param {Model} model
   * @param {AbortSignal} signal
   */
  constructor(model, signal) {
    this.model = model;
    this.signal = signal;
    /** @type {(message: any, buffers?: DataView[]) => void} */
    const receive = (message, buffers) => this.#receive(message, buffers?.[0]);
    model.on("msg:custom", receive);
    signal.addEventListener("abort", () => {
      model.off("msg:custom", receive);
      this.#send({ type: "left" });
    });
    this.#send({ type: "hello", view: this.#view });
  }

  /** @param {Name} name */
  get(...name) {
    const held = this.#request(name);
    held.table ??= held.bytes.then(unpack);
    return held.table;
  }

  /** @param {(name: Name) => boolean} test */
  drop(test) {
    for (const [key, { name }] of this.#held) if (test(name)) this.#held.delete(key);
  }

  /**
   * Prefetch two tables at a time. The kernel then never waits for the browser, and yet the user's cells and
   * more urgent requests can run in between.
   * @param {(name: Name) => Name} renamed
   */
  async prefetchAll(renamed) {
    /** @type {Promise<unknown> | undefined} */
    let previous;
    for (const name of await this.#contents) {
      if (this.signal.aborted) return false;
      // Ignore a failure here. The tab that needs the table will request it again and show the error.
      const next = this.#request(renamed(name)).bytes.catch(() => {});
      await previous;
      previous = next;
    }
    await previous;
    this.#send({ type: "held" });
    return !this.#isGone;
  }

  waitingMessage() {
    if (this.#requests.size === 0) return "";
    const isBegun = [...this.#requests.values()].some((request) => request.isBegun);
    return isBegun ? "The kernel is working this out…" : "Waiting for the kernel, which is busy…";
  }

  /**
   * Send the selection to Python at once, so that the next cell that the user runs sees it.
   * @param {Pick[]} picks
   * @param {Int32Array} ids
   */
  shareSelection(picks, ids) {
    const click = this.#nextId();
    this.#clicks.add(click);
    this.#send({ type: "select", click, picks }, [ids.slice().buffer]);
  }

  /** @param {(selection: SharedSelection) => void} listener */
  onSelection(listener) {
    this.#listener = listener;
    if (this.#missed) listener(this.#missed);
  }

  /** @param {object} state */
  saveState(state) {
    this.#trySend(() => {
      this.model.set("_state", state);
      this.model.save_changes();
    });
  }

  /** Call this when the kernel was restarted or shut down. Tables that were already fetched keep working. */
  disconnect() {
    this.#isGone = true;
    this.#takeContents([]);
    for (const { reject } of this.#requests.values()) reject(new Error(GONE));
    this.#requests.clear();
  }

  /** @param {Name} name */
  #request(name) {
    const key = JSON.stringify(name);
    let held = this.#held.get(key);
    if (!held) {
      const request = this.#nextId();
      held = {
        name,
        bytes: new Promise((resolve, reject) =>
          this.#requests.set(request, { resolve, reject, isBegun: false }),
        ),
      };
      this.#held.set(key, held);
      held.bytes.catch(() => this.#held.delete(key));
      this.#send({ type: "want", request, name });
    }
    return held;
  }

  /**
   * @param {any} message
   * @param {DataView | undefined} content
   */
  #receive(message, content) {
    if (message.view && message.view !== this.#view) return;
    const request = this.#requests.get(message.request);
    if (message.type === "contents") this.#takeContents(message.names);
    else if (message.type === "selection") this.#takeSelection(message, new Int32Array(copyOf(content)));
    else if (message.type === "begun" && request) request.isBegun = true;
    else if (message.type === "table" && request) {
      this.#requests.delete(message.request);
      if (message.error) request.reject(new Error(message.error));
      else request.resolve(copyOf(content));
    }
  }

  /**
   * Apply a selection from Python, unless a click of ours is still on its way there and will replace it.
   * @param {{ picks: Pick[], view?: string, click?: string, isChanged?: boolean }} message
   * @param {Int32Array} ids
   */
  #takeSelection({ picks, view, click = "", isChanged }, ids) {
    const isEcho = this.#clicks.delete(click) && !isChanged;
    if (!isEcho && this.#clicks.size === 0) this.#listener({ picks, ids, isRestored: view !== undefined });
  }

  #nextId() {
    return `${this.#view}-${this.#count++}`;
  }

  /**
   * @param {object} message
   * @param {ArrayBuffer[]} [buffers]
   */
  #send(message, buffers) {
    this.#trySend(() => this.model.send(message, undefined, buffers));
  }

  /** @param {() => void} send */
  #trySend(send) {
    try {
      if (!this.#isGone) return send();
    } catch {
      // Sending throws once the connection has been closed.
    }
    this.disconnect();
  }
}

/**
 * Copy a message's buffer, which may be misaligned for a typed array, or missing if it was empty.
 * @param {DataView | undefined} view
 */
function copyOf(view) {
  if (!view) return new ArrayBuffer(0);
  return /** @type {ArrayBuffer} */ (view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
}
