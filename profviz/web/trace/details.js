import { Memo } from "../shell.js";
import { el, fill, pairs } from "../ui/dom.js";
import { roving } from "../ui/focus.js";

/** @import { Shell } from "../shell.js" */
/** @import { Details } from "../types.js" */

// The relations that have an other end. A caller or a module is not one.
const JUMPS = ["op", "forward", "backward", "kernels", "launch", "cause", "caused"];
// These get a line each. The other facts are a word or two, and share one.
const LONG_FACTS = ["Module", "Source", "Shapes", "Link"];
const HINT = "Click anything to see its times, module, source and links. ? lists the keys.";

/** The pane about the selection. */
export class DetailsPane {
  element = el("section", { className: "pv-details", ariaLabel: "Selection" });
  /** @type {[string, string][]} */
  keys = [
    ["J", "Jump to the other end: forward and backward, kernel and op, call and callback"],
    ["K", "Jump to the kernels that the selection launched"],
    ["Esc", "Select nothing"],
  ];
  /** @type {Memo<Details | null>} */
  #details = new Memo();
  #showsMore = false;

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
  }

  async sync() {
    await this.#details.get(this.shell.selectionVersion, async () => {
      const { details } = await this.shell.ask("details", {});
      if (details) this.#draw(details);
      else fill(this.element, el("p", "pv-muted", HINT));
      return details;
    });
  }

  /** @param {string} key */
  key(key) {
    if (key === "Escape") this.shell.select({ by: "events", ids: [] });
    else if (/^[jk]$/i.test(key)) {
      const wanted = /j/i.test(key) ? JUMPS : ["kernels"];
      const link = this.#details.value?.links.find(({ relation }) => wanted.includes(relation));
      if (link) this.shell.select({ by: "related", relation: link.relation });
    } else return false;
    return true;
  }

  /** @param {Details} details */
  #draw({ label, name, times, facts, links, stack, args }) {
    const buttons = links.map(({ relation, title, label: target }) => {
      const onclick = () => this.shell.select({ by: "related", relation });
      return el("button", { className: "pv-link", onclick, title: target }, el("b", {}, title), " ", target);
    });
    const callers = stack.map(({ id, label: text, name: title }) =>
      id === null
        ? el("span", { title }, text)
        : el("button", { title, onclick: () => this.shell.select({ by: "events", ids: [id] }) }, text),
    );
    const fullName = name !== null && !label.endsWith(name) && name;
    const parts = [stack.length && "stack", args.length && "arguments", fullName && "full name"].filter(
      Boolean,
    );
    const title = new Intl.ListFormat("en-GB").format(parts.map(String));
    const more = el(
      "details",
      { open: this.#showsMore, hidden: parts.length === 0 },
      el(
        "summary",
        {},
        title.replace(/^./, (letter) => letter.toUpperCase()),
      ),
      fullName && el("div", "pv-name", fullName),
      el(
        "div",
        "pv-columns",
        stack.length > 0 && roving(el("div", "pv-stack", ...callers)),
        args.length > 0 && pairs(args),
      ),
    );
    more.ontoggle = () => {
      this.#showsMore = more.open;
    };
    fill(
      this.element,
      el(
        "h4",
        { title: name ?? "" },
        label,
        this.shell.info.isCut && el("span", "pv-muted", " in the part that this report holds"),
      ),
      inline(times, "pv-times"),
      inline(facts.filter(([term]) => !LONG_FACTS.includes(term))),
      pairs(facts.filter(([term]) => LONG_FACTS.includes(term))),
      buttons.length > 0 && el("div", "pv-links", ...buttons),
      more,
    );
  }
}

/** @param {[string, string][]} rows */
function inline(rows, className = "") {
  const items = rows.map(([term, value]) => el("span", {}, el("span", "pv-muted", term), value));
  return el("div", `pv-inline ${className}`, ...items);
}
