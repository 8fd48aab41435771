import { Keyboard } from "./keyboard.js";
import { Shell } from "./shell.js";
import { iconButton } from "./ui/controls.js";
import { el, fill } from "./ui/dom.js";
import { mainControl, roving, stopAt } from "./ui/focus.js";
import { savePicture } from "./ui/picture.js";

/** @import { Source, View } from "./types.js" */

/**
 * @typedef {{ title: string, make: (shell: Shell, options: any) => View }} Tab
 * @typedef {View & { key?: (key: string) => boolean }} Footer
 * @typedef {{ tabs: Record<string, Tab>, header?: (shell: Shell) => View, footer?: (shell: Shell) => Footer }} Parts
 * @typedef {{ kind: string, tabs: string[], options: Record<string, any> }} Config `options` has `tab`, and each tab's own.
 */

const ICONS = {
  previous: "M4 10l4-4 4 4",
  next: "M4 6l4 4 4-4",
  save: "M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
  table: "M2.5 3h11v10h-11zM2.5 6.5h11M2.5 9.8h11M6.5 3v10",
  fullScreen: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  help: "M5.5 5.8a2.5 2.5 0 1 1 3.6 2.2C8.3 8.5 8 9 8 10M8 13v.1",
};

/** The frame around the views: tabs, search, buttons, and a pane about the selection. */
export class Explorer {
  /** @type {Map<string, View>} */
  views = new Map();
  /** @type {Footer | null} */
  footer = null;
  /** @type {View | null} */
  header = null;
  #hasStarted = false;
  #takesFocus = false;
  stage = el("div", "pv-stage", el("p", "pv-empty", "Loading…"));
  matches = el("span", { className: "pv-matches", role: "status" });
  problem = el("p", { className: "pv-problem", role: "alert", hidden: true });
  saveTable = iconButton("Save the table as CSV", ICONS.table, () =>
    this.#table()?.dispatchEvent(new Event("save")),
  );
  search = el("input", { type: "search", placeholder: "Search", ariaLabel: "Search", spellcheck: false });

  /**
   * @param {Source} source
   * @param {Config} config
   * @param {Parts} parts
   * @param {AbortSignal} signal Ends the explorer.
   */
  constructor(source, config, parts, signal) {
    this.config = config;
    this.parts = parts;
    this.tab = config.tabs.includes(config.options.tab) ? config.options.tab : config.tabs[0];
    this.root = el("div", { className: "pv", tabIndex: -1 });
    const host = {
      update: () => this.#update(),
      status: (/** @type {string} */ text, /** @type {boolean} */ isError) => {
        this.problem.textContent = text;
        this.problem.hidden = !isError;
      },
    };
    this.shell = new Shell(this.root, source, host, signal);
    this.shell.options = config.options;
    this.shell.showMatches = (text) => fill(this.matches, text);
    this.shell.showTab = (tab) => this.showTab(tab);
    this.tabButtons = config.tabs.map((tab) =>
      el("button", { role: "tab", onclick: () => this.showTab(tab) }, parts.tabs[tab].title),
    );
    this.keyboard = new Keyboard(this);
    this.saveTable.hidden = true;
    this.root.append(this.#toolbar(), this.problem, this.stage);
    this.root.append(this.keyboard.help, this.shell.tooltip.element);
    this.root.onfullscreenchange = () => {
      this.root.classList.toggle("pv-fills", document.fullscreenElement === this.root);
    };
    this.showTab(this.tab);
    this.search.value = config.options.search ?? "";
    if (this.search.value) this.search.dispatchEvent(new Event("input"));
  }

  get view() {
    return this.views.get(this.tab);
  }

  /**
   * @param {string} tab
   * @param {boolean} [takesFocus] Whether the next keys are meant for it.
   */
  showTab(tab, takesFocus = false) {
    if (!this.config.tabs.includes(tab)) return;
    this.#takesFocus = takesFocus;
    if (tab !== this.tab) delete this.root.dataset.profvizPainted;
    this.tab = tab;
    const chosen = this.tabButtons[this.config.tabs.indexOf(tab)];
    for (const button of this.tabButtons) button.ariaSelected = String(button === chosen);
    stopAt(this.tabButtons, chosen);
    this.shell.tooltip.hide();
    this.shell.sync();
  }

  async #update() {
    const { shell, tab } = this;
    if (!this.#hasStarted) {
      shell.info = await shell.ask("info", {});
      this.#hasStarted = true;
      this.header = this.parts.header?.(shell) ?? null;
      this.footer = this.parts.footer?.(shell) ?? null;
      fill(this.stage);
      if (this.header) this.root.prepend(this.header.element);
      if (this.footer) this.stage.after(this.footer.element);
      if (shell.info.caveat) this.stage.before(el("p", "pv-caveat", shell.info.caveat));
    }
    const view = this.views.get(tab) ?? this.parts.tabs[tab].make(shell, this.config.options[tab] ?? {});
    if (!this.views.has(tab)) this.stage.append(view.element);
    this.views.set(tab, view);
    for (const { element } of this.views.values()) {
      if (element !== view.element && element.contains(document.activeElement)) {
        this.root.focus({ preventScroll: true });
        this.#takesFocus = true;
      }
      element.hidden = element !== view.element;
    }
    if (!shell.search) shell.showMatches("");
    await Promise.all([view.sync(), this.header?.sync(), this.footer?.sync()]);
    if (tab !== this.tab) return;
    if (this.#takesFocus && this.root.matches(":focus-within") && document.activeElement !== this.search)
      mainControl(view.element)?.focus({ preventScroll: true });
    this.#takesFocus = false;
    this.saveTable.hidden = !this.#table();
    this.keyboard.listKeys();
    this.root.dataset.profvizPainted = tab;
  }

  #table() {
    return this.view?.element.querySelector(".pv-table") ?? this.footer?.element.querySelector(".pv-table");
  }

  #toolbar() {
    this.search.oninput = () => {
      this.shell.search = this.search.value.trim().toLowerCase();
      this.root.classList.toggle("pv-searching", this.shell.search !== "");
      this.shell.sync();
    };
    return el(
      "div",
      "pv-header",
      roving(el("div", { className: "pv-tabs", role: "tablist" }, ...this.tabButtons), true),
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
        if (view) this.shell.attempt(savePicture(this.root, view.element, `profviz-${this.tab}`));
      }),
      this.saveTable,
      iconButton("Full screen", ICONS.fullScreen, () => {
        this.shell.attempt(
          document.fullscreenElement ? document.exitFullscreen() : this.root.requestFullscreen(),
        );
      }),
      iconButton("Keys (?)", ICONS.help, () => this.keyboard.toggleHelp()),
    );
  }

  /** @param {number} direction */
  nextMatch(direction) {
    if (this.shell.search) this.view?.nextMatch?.(direction);
  }
}
