import { Theme } from "./ui/theme.js";
import { Tooltip } from "./ui/tooltip.js";

/** @import { Name, TraceInfo } from "./data/types.js" */
/** @import { Host, State } from "./types.js" */

const WAIT_NOTICE_MS = 700;
// Thrown to cancel an update that is waiting for a table, when a newer update is due.
const SUPERSEDED = Symbol("overtaken");

/**
 * The explorer's methods that its tabs may call.
 * @typedef {object} Stage
 * @property {() => Promise<void>} update
 * @property {(text: string) => void} showProblem
 * @property {(text: string) => void} showWaiting
 * @property {(text: string) => void} showMatches
 * @property {(tab: string) => void} showTab
 * @property {(config: import("./explorer.js").Config, prefix: Name, saved: State,
 *   saveState: (state: State) => void) => () => void} openBelow Opens another explorer, whose tables' names
 *   start with the prefix, and gives the function that closes it.
 */

/**
 * What the views of one explorer share: the tables, the search, the theme, and one loop that updates them.
 *
 * A change only marks the explorer as stale, and all changes made during one update are handled by the next.
 * An update that is waiting for the kernel is cancelled by a change, so no tab blocks another.
 */
export class Shell {
  tooltip = new Tooltip();
  /** The text of the search box, in lower case. */
  search = "";
  /** The name of the open tab. */
  tab = "";
  /** Incremented whenever the selection changes. */
  selectionVersion = 0;
  /** General facts, loaded before any tab is made. Jobs and comparisons cast this to their own type. */
  info = /** @type {TraceInfo} */ ({});
  /**
   * Rewrites a table's name before prefetching, so that it refers to the events that are now loaded.
   * @type {(name: Name) => Name}
   */
  renamed = (name) => name;
  /** The pending async tasks, each with the tab that it belongs to. @type {Set<{ tab: string | null }>} */
  #pending = new Set();
  /** @type {Set<(reason: unknown) => void>} */
  #waits = new Set();
  #waitNoticeTimer = 0;
  #prefetches = 0;
  #isStale = false;
  #isSyncing = false;
  /** @type {Map<unknown, any>} */
  #shared = new Map();

  /**
   * @param {HTMLElement} root
   * @param {Host} host
   * @param {Stage} stage
   * @param {string[]} tabs
   * @param {State} saved
   * @param {AbortSignal} signal
   */
  constructor(root, host, stage, tabs, saved, signal) {
    this.root = root;
    this.host = host;
    this.stage = stage;
    this.showMatches = stage.showMatches;
    this.tabs = tabs;
    this.saved = saved;
    this.signal = signal;
    /** The tabs that have yet to bring the selection into view. */
    this.unseen = new Set(saved.unseen);
    this.theme = new Theme(root, () => this.sync(), signal);
  }

  /** Whether the open tab should scroll to a selection that was made elsewhere. */
  get shouldReveal() {
    return this.unseen.has(this.tab);
  }

  /**
   * Fetch a table for a tab's `sync` method. The wait is cancelled if a newer update starts.
   * @param {Name} name
   */
  table(...name) {
    return this.wait(this.host.get(...name));
  }

  /** Prefetch the tables of every tab, in the background. */
  async prefetchAll() {
    const turn = ++this.#prefetches;
    this.root.toggleAttribute("data-profviz-held", false);
    const isHeld = await this.host.prefetchAll((name) => this.renamed(name));
    if (turn === this.#prefetches) this.root.toggleAttribute("data-profviz-held", isHeld);
  }

  /**
   * Let a newer update cancel the wait for `work`. A tab's `sync` must wrap every kernel request in this.
   * @template T
   * @param {Promise<T>} work
   * @returns {Promise<T>}
   */
  wait(work) {
    return new Promise((resolve, reject) => {
      this.#waits.add(reject);
      work.then(resolve, reject).finally(() => this.#waits.delete(reject));
      if (this.#isStale) reject(SUPERSEDED);
    });
  }

  /**
   * Get or create this explorer's single instance of a class that holds state shared between tabs.
   * @template T
   * @param {new (shell: Shell, saved: any) => T} Shared
   * @returns {T}
   */
  shared(Shared) {
    if (!this.#shared.has(Shared)) this.#shared.set(Shared, new Shared(this, this.saved.shared ?? {}));
    return this.#shared.get(Shared);
  }

  sharedState() {
    return Object.assign({}, ...[...this.#shared.values()].map((shared) => shared.state()));
  }

  /** @param {string[]} [unseen] The tabs that should scroll to the new selection. By default, all. */
  selectionChanged(unseen = this.tabs) {
    this.selectionVersion += 1;
    this.unseen = new Set(unseen);
    this.sync();
  }

  get otherTabs() {
    return this.tabs.filter((tab) => tab !== this.tab);
  }

  /**
   * Whether any of the texts, such as a full name and its short label, contains the search. A `*` in the
   * search stands for any text, as it does where a summary leaves out a hash. The marks around a label, as in
   * `▲ Block ×24`, differ from view to view and are ignored.
   * @param {string[]} texts
   */
  matches(...texts) {
    const parts = this.search.replace(/^▲ | ×[\d,]+$/g, "").split("*");
    return texts.some((text) => {
      let [rest, at] = [text.toLowerCase(), 0];
      return parts.every((part) => {
        at = rest.indexOf(part);
        rest = rest.slice(at + part.length);
        return at >= 0;
      });
    });
  }

  /** @param {{ names: string[], labels: string[] }} texts */
  matching({ names, labels }) {
    return names.map((name, at) => this.matches(name, labels[at]));
  }

  sync() {
    this.#isStale = true;
    for (const reject of this.#waits) reject(SUPERSEDED);
    this.#waits.clear();
    if (this.#isSyncing) this.#showBusy();
    else this.attempt(this.#syncAll(), null);
  }

  /**
   * Run an async task, and show in the explorer when it is busy or fails, since users don't see the console.
   * @param {Promise<unknown>} work
   * @param {string | null} [tab] The tab that shows as busy meanwhile. Null means whichever is open.
   */
  async attempt(work, tab = this.tab) {
    const entry = { tab };
    this.#pending.add(entry);
    this.#showBusy();
    try {
      await work;
    } catch (error) {
      if ((tab ?? this.tab) === this.tab) this.#showFailure(error);
    } finally {
      this.#pending.delete(entry);
      this.#showBusy();
    }
  }

  /** @param {unknown} error */
  #showFailure(error) {
    if (error === SUPERSEDED || this.signal.aborted) return;
    this.stage.showProblem(error instanceof Error ? error.message : String(error));
  }

  #showBusy() {
    const isBusy = [...this.#pending].some(({ tab }) => (tab ?? this.tab) === this.tab);
    this.root.ariaBusy = String(isBusy);
    clearInterval(this.#waitNoticeTimer);
    this.stage.showWaiting("");
    if (isBusy && !this.signal.aborted)
      this.#waitNoticeTimer = setInterval(
        () => this.stage.showWaiting(this.host.waitingMessage()),
        WAIT_NOTICE_MS,
      );
  }

  async #syncAll() {
    this.#isSyncing = true;
    while (this.#isStale && !this.signal.aborted) {
      this.#isStale = false;
      this.stage.showProblem("");
      await this.stage.update().catch((error) => this.#showFailure(error));
    }
    this.#isSyncing = false;
  }
}

/**
 * A cache of one value, which is computed again only when its key changes.
 * @template T
 */
export class Memo {
  /** @type {T | null} */
  value = null;
  /** @type {string | null} */
  #key = null;

  /**
   * @param {unknown} inputs Anything that JSON can write.
   * @param {() => Promise<T> | T} compute
   * @returns {Promise<T>}
   */
  async get(inputs, compute) {
    const key = JSON.stringify(inputs);
    if (key !== this.#key) {
      this.value = await compute();
      this.#key = key;
    }
    return /** @type {T} */ (this.value);
  }
}
