import { HEADERS_AND_FOOTERS } from "./header-footer.js";
import { Keyboard } from "./keyboard.js";
import { Shell } from "./shell.js";
import { TABS } from "./tabs.js";
import { iconButton } from "./ui/controls.js";
import { el, fill } from "./ui/dom.js";
import { mainControl, roving, setTabStop } from "./ui/focus.js";
import { savePicture } from "./ui/save-png.js";

/** @import { Host, State, View } from "./types.js" */

/**
 * @typedef {View & { key?: (key: string) => boolean }} Footer
 * @typedef {{ header?: (shell: Shell) => View, footer: (shell: Shell, saved: any) => Footer }} HeaderFooter
 * @typedef {{ kind: string, tabs: [name: string, title: string][], id?: string }} Config
 */

// The UI state is saved once nothing has changed for this long, which is longer than a zoom animation.
const DEBOUNCE_MS = 250;
const ICONS = {
  previous: "M4 10l4-4 4 4",
  next: "M4 6l4 4 4-4",
  save: "M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
  table: "M2.5 3h11v10h-11zM2.5 6.5h11M2.5 9.8h11M6.5 3v10",
  fullScreen: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  help: "M5.5 5.8a2.5 2.5 0 1 1 3.6 2.2C8.3 8.5 8 9 8 10M8 13v.1",
};

/** The explorer's outer UI: the tab bar, the search box, the buttons, and the details pane below the tabs. */
export class Explorer {
  /** @type {Map<string, View>} */
  views = new Map();
  /** @type {Footer | null} */
  footer = null;
  /** @type {View | null} */
  header = null;
  /** The views that have been drawn, and so have a state to save. @type {Set<View>} */
  #drawn = new Set();
  /** The UI state that was last saved to the notebook or the URL, as JSON. */
  #kept = "";
  #saveTimer = 0;
  #takesFocus = false;
  stage = el("div", "pv-stage", el("p", "pv-empty", "Loading…"));
  matches = el("span", { className: "pv-matches", role: "status" });
  problem = el("p", { className: "pv-problem", role: "alert", hidden: true });
  waiting = el("p", { className: "pv-waiting", role: "status", hidden: true });
  saveTable = iconButton("Save the table as CSV", ICONS.table, () =>
    this.#table()?.dispatchEvent(new Event("save")),
  );
  search = el("input", { type: "search", placeholder: "Search", ariaLabel: "Search", spellcheck: false });

  /**
   * @param {Host} host
   * @param {Config} config
   * @param {State} saved
   * @param {AbortSignal} signal Aborting it closes the explorer.
   */
  constructor(host, config, saved, signal) {
    this.kind = config.kind;
    this.tabs = config.tabs.map(([tab]) => tab);
    this.root = el("div", { className: "pv", tabIndex: -1 });
    /** @type {(element: HTMLElement) => (text: string) => void} */
    const notice = (element) => (text) => Object.assign(element, { textContent: text, hidden: text === "" });
    /** @type {import("./shell.js").Stage} */
    const stage = {
      update: () =>
        this.#update().catch((error) => {
          const hasDrawn =
            this.view && this.#drawn.has(this.view) && this.footer && this.#drawn.has(this.footer);
          if (error instanceof Error && !hasDrawn) host.discardState?.();
          throw error;
        }),
      showProblem: notice(this.problem),
      showWaiting: notice(this.waiting),
      showMatches: (text) => fill(this.matches, text),
      showTab: (tab) => this.showTab(tab),
      openBelow: (...opening) => this.#openBelow(...opening),
    };
    this.shell = new Shell(this.root, host, stage, this.tabs, saved, signal);
    this.tabButtons = config.tabs.map(([tab, title]) =>
      el("button", { role: "tab", onclick: () => this.showTab(tab) }, title),
    );
    this.keyboard = new Keyboard(this);
    this.saveTable.hidden = true;
    this.root.append(this.#toolbar(), this.problem, this.stage, this.waiting);
    this.root.append(this.keyboard.help, this.shell.tooltip.element);
    this.root.onfullscreenchange = () => {
      this.root.classList.toggle("pv-fills", document.fullscreenElement === this.root);
    };
    // Zooming, scrolling and sorting redraw without an update, so their events must save the state too.
    for (const type of ["pointerup", "keydown", "wheel", "scroll", "toggle"])
      this.root.addEventListener(type, () => this.#saveStateSoon(), { capture: true, passive: true });
    this.showTab(this.tabs.find((tab) => tab === saved.tab) ?? this.tabs[0]);
    this.search.value = saved.search ?? "";
    if (this.search.value) this.search.dispatchEvent(new Event("input"));
  }

  get view() {
    return this.views.get(this.shell.tab);
  }

  /** @returns {State} */
  state() {
    const { shell } = this;
    /** @type {[string, View | null][]} */
    const parts = [...this.views, ["footer", this.footer]];
    const sections = parts.flatMap(([name, view]) =>
      view?.state && this.#drawn.has(view) ? [[name, view.state()]] : [],
    );
    return {
      ...shell.saved,
      ...Object.fromEntries(sections),
      tab: shell.tab,
      search: this.search.value,
      shared: shell.sharedState(),
      unseen: [...shell.unseen],
    };
  }

  /**
   * @param {string} tab
   * @param {boolean} [takesFocus] Whether to move the keyboard focus into the tab.
   */
  showTab(tab, takesFocus = false) {
    if (!this.tabs.includes(tab)) return;
    this.#takesFocus = takesFocus;
    if (tab !== this.shell.tab) delete this.root.dataset.profvizPainted;
    this.shell.tab = tab;
    const chosen = this.tabButtons[this.tabs.indexOf(tab)];
    for (const button of this.tabButtons) button.ariaSelected = String(button === chosen);
    setTabStop(this.tabButtons, chosen);
    this.shell.tooltip.hide();
    this.shell.sync();
  }

  /**
   * @param {Config} config
   * @param {import("./data/types.js").Name} prefix
   * @param {State} saved
   * @param {(state: State) => void} saveState
   */
  #openBelow(config, prefix, saved, saveState) {
    const { host, signal } = this.shell;
    const [ending, nothing] = [new AbortController(), () => {}];
    /** @type {Host} */
    const inner = {
      get: (...name) => host.get(...prefix, ...name),
      waitingMessage: () => host.waitingMessage(),
      prefetchAll: async () => true,
      saveState: (state) => {
        if (!ending.signal.aborted) saveState(state);
        this.#saveStateSoon();
      },
      ...{ drop: nothing, shareSelection: nothing, onSelection: nothing },
    };
    const { root } = new Explorer(inner, config, saved, ending.signal);
    root.classList.add("pv-below");
    this.root.after(root);
    signal.addEventListener("abort", () => ending.abort(), { signal: ending.signal });
    return () => {
      ending.abort();
      root.remove();
    };
  }

  async #start() {
    const { shell } = this;
    shell.info = await shell.table("info");
    const { header, footer } = HEADERS_AND_FOOTERS[this.kind];
    this.header = header?.(shell) ?? null;
    this.footer = footer(shell, shell.saved.footer ?? {});
    fill(this.stage);
    if (this.header) this.root.prepend(this.header.element);
    this.stage.after(this.footer.element);
    if (shell.info.caveat) this.stage.before(el("p", "pv-caveat", shell.info.caveat));
  }

  async #update() {
    const { shell } = this;
    if (!this.footer) await this.#start();
    const { tab, selectionVersion } = shell;
    const view = this.#stageView(tab);
    if (!shell.search) shell.showMatches("");
    const drawings = [view, this.header, this.footer].map(async (part) => {
      await part?.sync?.();
      if (part) this.#drawn.add(part);
    });
    // Wait for the tab, header and footer even if one fails, so that updates never overlap.
    await Promise.allSettled(drawings);
    await Promise.all(drawings);
    if (tab !== shell.tab) return;
    if (selectionVersion === shell.selectionVersion) shell.unseen.delete(tab);
    if (this.#takesFocus && this.root.matches(":focus-within") && document.activeElement !== this.search)
      mainControl(view.element)?.focus({ preventScroll: true });
    this.#takesFocus = false;
    this.saveTable.hidden = !this.#table();
    this.keyboard.listKeys();
    this.root.dataset.profvizPainted = tab;
    if (this.#kept) return this.#saveStateSoon();
    // The first tab has drawn, so prefetch the tables of the others.
    this.#kept = JSON.stringify(this.state());
    shell.prefetchAll();
  }

  /** @param {string} tab */
  #stageView(tab) {
    let view = this.views.get(tab);
    if (!view) {
      const make = TABS.get(`${this.kind} ${tab}`);
      if (!make) throw new Error(`No ${this.kind}/*-tab.js declares the tab ${tab}.`);
      view = make(this.shell, this.shell.saved[tab] ?? {});
      this.views.set(tab, view);
      this.stage.append(view.element);
    }
    for (const { element } of this.views.values()) {
      if (element !== view.element && element.contains(document.activeElement)) {
        this.root.focus({ preventScroll: true });
        this.#takesFocus = true;
      }
      element.hidden = element !== view.element;
    }
    return view;
  }

  #saveStateSoon() {
    clearTimeout(this.#saveTimer);
    this.#saveTimer = setTimeout(() => {
      const text = this.#kept && JSON.stringify(this.state());
      if (text !== this.#kept && !this.shell.signal.aborted) this.shell.host.saveState(JSON.parse(text));
      this.#kept = text;
    }, DEBOUNCE_MS);
  }

  #table() {
    return this.view?.element.querySelector(".pv-table") ?? this.footer?.element.querySelector(".pv-table");
  }

  #toolbar() {
    this.search.oninput = () => {
      // `Block ×12` is drawn in one tab, and each of those blocks in another.
      this.shell.search = this.search.value
        .trim()
        .toLowerCase()
        .replace(/(?<=.) ×\d+$/, "");
      this.root.classList.toggle("pv-searching", this.shell.search !== "");
      this.shell.sync();
    };
    const tools = el(
      "div",
      "pv-tools",
      el(
        "div",
        "pv-search",
        this.matches,
        iconButton("Previous match (Shift+Enter)", ICONS.previous, () => this.nextMatch(-1)),
        iconButton("Next match (Enter)", ICONS.next, () => this.nextMatch(1)),
        this.search,
      ),
      iconButton("Save the picture", ICONS.save, () => {
        const { view } = this;
        if (view) this.shell.attempt(savePicture(this.root, view.element, `profviz-${this.shell.tab}`));
      }),
      this.saveTable,
      iconButton("Full screen", ICONS.fullScreen, () => {
        this.shell.attempt(
          document.fullscreenElement ? document.exitFullscreen() : this.root.requestFullscreen(),
        );
      }),
      iconButton("Keys (?)", ICONS.help, () => this.keyboard.toggleHelp()),
    );
    const tabs = el("div", { className: "pv-tabs", role: "tablist" }, ...this.tabButtons);
    return el("div", "pv-header", roving(tabs, true), tools);
  }

  /** @param {number} direction */
  nextMatch(direction) {
    if (this.shell.search) this.view?.searched?.nextMatch(direction);
  }
}
