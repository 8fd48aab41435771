import { Shell } from "./shell.js";
import { iconButton } from "./ui/controls.js";
import { el, fill } from "./ui/dom.js";
import { savePicture } from "./ui/picture.js";
import { pairs } from "./ui/tooltip.js";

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

/** The frame around the views: tabs, search, buttons, keys, and a pane about the selection. */
export class Explorer {
  /** @type {Map<string, View>} */
  views = new Map();
  /** @type {Footer | null} */
  footer = null;
  /** @type {View | null} */
  header = null;
  #hasStarted = false;
  stage = el("div", "pv-stage", el("p", "pv-empty", "Loading…"));
  matches = el("span", { className: "pv-matches", role: "status" });
  problem = el("p", { className: "pv-problem", role: "alert", hidden: true });
  help = el("div", { className: "pv-help", hidden: true, role: "dialog", ariaLabel: "Keys" });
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
    this.root.append(this.#toolbar(), this.problem, this.stage, this.help, this.shell.tooltip.element);

    // JupyterLab reads `d d` as "delete this cell".
    this.root.dataset.lmSuppressShortcuts = "true";
    this.root.onkeydown = (event) => {
      event.stopPropagation();
      if (!event.defaultPrevented && this.#onKey(event)) event.preventDefault();
    };
    this.root.onfullscreenchange = () => {
      this.root.classList.toggle("pv-fills", document.fullscreenElement === this.root);
    };
    this.help.onclick = () => this.#toggleHelp();
    this.showTab(this.tab);
    this.search.value = config.options.search ?? "";
    if (this.search.value) this.search.dispatchEvent(new Event("input"));
  }

  /** @param {string} tab */
  showTab(tab) {
    if (!this.config.tabs.includes(tab)) return;
    if (tab !== this.tab) delete this.root.dataset.profvizPainted;
    this.tab = tab;
    for (const [index, button] of this.tabButtons.entries()) {
      button.ariaSelected = String(this.config.tabs[index] === tab);
    }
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
      if (element !== view.element && element.contains(document.activeElement)) this.root.focus();
      element.hidden = element !== view.element;
    }
    if (!shell.search) shell.showMatches("");
    await Promise.all([view.sync(), this.header?.sync(), this.footer?.sync()]);
    if (tab === this.tab) this.root.dataset.profvizPainted = tab;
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
      el("div", { className: "pv-tabs", role: "tablist" }, ...this.tabButtons),
      el(
        "div",
        "pv-search",
        this.matches,
        iconButton("Previous match (Shift+Enter)", ICONS.previous, () => this.#nextMatch(-1)),
        iconButton("Next match (Enter)", ICONS.next, () => this.#nextMatch(1)),
        this.search,
      ),
      iconButton("Save the picture", ICONS.save, () => {
        const view = this.views.get(this.tab);
        if (view) this.shell.attempt(savePicture(this.root, view.element, `profviz-${this.tab}`));
      }),
      iconButton("Save the table as CSV", ICONS.table, () => {
        this.root
          .querySelector(".pv-view:not([hidden]) .pv-table, .pv-footer .pv-table")
          ?.dispatchEvent(new Event("save"));
      }),
      iconButton("Full screen", ICONS.fullScreen, () => {
        this.shell.attempt(
          document.fullscreenElement ? document.exitFullscreen() : this.root.requestFullscreen(),
        );
      }),
      iconButton("Keys (?)", ICONS.help, () => this.#toggleHelp()),
    );
  }

  /** @param {number} direction */
  #nextMatch(direction) {
    if (this.shell.search) this.views.get(this.tab)?.nextMatch?.(direction);
  }

  #toggleHelp() {
    this.help.hidden = !this.help.hidden;
    /** @type {[string, string][]} */
    const keys = [
      ...(this.views.get(this.tab)?.keys ?? []),
      ...(this.footer?.keys ?? []),
      ["/", "Search. Enter and Shift+Enter go through the matches"],
      ["?", "Show or hide this list"],
    ];
    if (this.config.tabs.length > 1) keys.push([`1 to ${this.config.tabs.length}`, "Change the tab"]);
    fill(this.help, el("strong", {}, "Keys"), pairs(keys));
  }

  /** @param {KeyboardEvent} event */
  #onKey({ key, target, shiftKey, ctrlKey, metaKey, altKey }) {
    if (ctrlKey || metaKey || altKey) return false;
    const picture = this.views.get(this.tab)?.element.querySelector("[tabindex='0']");
    if (target === this.search) {
      if (key === "Enter") this.#nextMatch(shiftKey ? -1 : 1);
      if (key === "Escape" && !this.search.value && picture instanceof HTMLElement) picture.focus();
      return key === "Enter";
    }
    if (key === "?" || (key === "Escape" && !this.help.hidden)) this.#toggleHelp();
    else if (target instanceof HTMLSelectElement) return false;
    else if (key === "/") this.search.select();
    else if (/^[1-9]$/.test(key)) this.showTab(this.config.tabs[Number(key) - 1]);
    else if (/^[wasd0]$/i.test(key) && picture instanceof HTMLCanvasElement && target !== picture) {
      // After a click on a tab or a button, these keys still mean the picture.
      picture.focus({ preventScroll: true });
      picture.dispatchEvent(new KeyboardEvent("keydown", { key }));
    } else return this.footer?.key?.(key) ?? false;
    return true;
  }
}
