import { Theme } from "./ui/theme.js";
import { Tooltip } from "./ui/tooltip.js";

/** @import { Ask, Info, Pick, Source } from "./types.js" */

const PATIENCE_MS = 700;

/**
 * What the views of one explorer share: the source, the search, the theme, and one loop that updates them.
 *
 * A change only marks the explorer as stale. Changes that come while it is being updated are taken up
 * together afterwards, so a busy kernel never builds up a queue.
 */
export class Shell {
  tooltip = new Tooltip();
  /** In lower case. */
  search = "";
  /** Rises whenever the selection changes. */
  selectionVersion = 0;
  /** The view in which the selection was last clicked, which needn't scroll to it. @type {object | null} */
  selectedIn = null;
  /** Each tab's options, and `tab`. @type {Record<string, any>} */
  options = {};
  /** Set before any view is made. */
  info = /** @type {Info} */ ({});
  /** @type {(text: string) => void} */
  showMatches = () => {};
  /** @type {(tab: string) => void} */
  showTab = () => {};
  /** @type {object | null} */
  #picker = null;
  #pending = 0;
  #patience = 0;
  #isStale = false;
  #isSyncing = false;
  /** @type {Map<unknown, any>} */
  #shared = new Map();

  /**
   * @param {HTMLElement} root
   * @param {Source} source
   * @param {{ update: () => Promise<void>, status: (text: string, isError: boolean) => void }} host
   * @param {AbortSignal} signal
   */
  constructor(root, source, host, signal) {
    this.root = root;
    this.source = source;
    this.host = host;
    this.signal = signal;
    this.theme = new Theme(root, () => this.sync(), signal);
    source.onSelection(() => {
      this.selectionVersion += 1;
      this.selectedIn = this.#picker;
      this.sync();
    });
  }

  /** @type {Ask} */
  ask = (query, params) => this.busy(this.source.ask(query, params));

  /** For the queries of other kinds of explorer, whose views give their types. */
  askOther = /** @type {(query: string, params: object) => Promise<any>} */ (this.ask);

  /**
   * @param {Pick} pick
   * @param {object | null} [view] The view that was clicked.
   */
  async select(pick, view = null) {
    this.#picker = view;
    await this.attempt(this.ask("select", pick));
    if (this.#picker === view) this.#picker = null;
  }

  /**
   * This explorer's one instance of a class, for what the views of a diff, a job or counts share.
   * @template T
   * @param {new (shell: Shell) => T} State
   * @returns {T}
   */
  shared(State) {
    if (!this.#shared.has(State)) this.#shared.set(State, new State(this));
    return this.#shared.get(State);
  }

  /** @param {string} name */
  matches(name) {
    return name.toLowerCase().includes(this.search);
  }

  sync() {
    this.#isStale = true;
    if (!this.#isSyncing) this.attempt(this.#syncAll());
  }

  /**
   * Show a failure in the explorer: nobody looks at the browser's console.
   * @param {Promise<unknown>} work
   */
  async attempt(work) {
    try {
      await this.busy(work);
    } catch (error) {
      if (!this.signal.aborted)
        this.host.status(error instanceof Error ? error.message : String(error), true);
    }
  }

  /**
   * @template T
   * @param {Promise<T>} work
   */
  async busy(work) {
    if (this.#pending++ === 0) {
      this.root.ariaBusy = "true";
      this.host.status("", false);
    }
    this.#restartPatience();
    try {
      return await work;
    } finally {
      if (--this.#pending === 0) this.root.ariaBusy = "false";
      this.#restartPatience();
    }
  }

  #restartPatience() {
    clearTimeout(this.#patience);
    this.root.classList.remove("pv-waiting");
    if (this.#pending) this.#patience = setTimeout(() => this.root.classList.add("pv-waiting"), PATIENCE_MS);
  }

  async #syncAll() {
    this.#isSyncing = true;
    try {
      while (this.#isStale && !this.signal.aborted) {
        this.#isStale = false;
        await this.host.update();
      }
    } finally {
      this.#isSyncing = false;
    }
  }
}

/**
 * The answer to the last question, asked again only when the question changes.
 * @template T
 */
export class Memo {
  /** @type {T | null} */
  value = null;
  /** @type {string | null} */
  #key = null;

  /**
   * @param {unknown} question Anything that JSON can write.
   * @param {() => Promise<T> | T} compute
   * @returns {Promise<T>}
   */
  async get(question, compute) {
    const key = JSON.stringify(question);
    if (key !== this.#key) {
      this.value = await compute();
      this.#key = key;
    }
    return /** @type {T} */ (this.value);
  }
}
