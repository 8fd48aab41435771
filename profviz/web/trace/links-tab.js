import { BACKWARD, FORWARD } from "../codes.js";
import { Memo } from "../shell.js";
import { legend, segmented, stepMenu } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { counted, formatCount, formatNs, formatRatio } from "../ui/format.js";
import { Table, tableKeys } from "../ui/table.js";
import { firstUnfolded, groupLinks, isCostly } from "./link-groups.js";
import { Ribbons } from "./ribbons.js";

/** @import { Group } from "./link-groups.js" */
/** @import { Shell } from "../shell.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Links } from "../types.js" */

/** The Links tab. */
export class LinksView {
  /** @type {[string, string][]} */
  keys = [
    ["↑ ↓", "Move between ribbons"],
    ["→ ←", "Unfold and fold. Also click a name on the left, or a bracket"],
    ["Enter", "Select a ribbon's ops and list its pairs. Also click it"],
    ...tableKeys("select a pair"),
  ];
  legend = el("div", "pv-legend");
  caption = el("div", "pv-toolbar");
  empty = el("p", "pv-empty", "No backward node ran here. Record a step that calls backward().");
  /** @type {Memo<Links>} */
  #data = new Memo();
  /** @type {Memo<Group[]>} */
  #groups = new Memo();
  /** @type {Memo<Set<number>>} */
  #marked = new Memo();
  /** @type {boolean[]} */
  #isMatch = [];
  /** The group whose pairs the table lists. @type {Group | null} */
  #listed = null;
  #wholeNs = 0;

  /**
   * @param {Shell} shell
   * @param {{ metric?: "host" | "device" | null, step?: number | "all" | null }} options
   */
  constructor(shell, options) {
    const { info } = shell;
    this.shell = shell;
    this.metric = options.metric ?? (info.hasDevice ? "device" : "host");
    this.step = options.step === "all" ? null : (options.step ?? info.typicalStep);
    this.ribbons = new Ribbons(shell, {
      isCostly: (group) => isCostly(group, this.#wholeNs, info.costly.ratio),
      isMarked: (group) => group.links.some((link) => this.#isMarked(link)),
      isFaded: (group) => !group.links.some((link) => this.#isMatch[link]),
      tip: (group) => this.#tip(group),
      pick: (group) => {
        this.#listed = group;
        this.#select(group.links);
        shell.sync();
      },
    });
    this.table = new Table("Pairs", "Backward", (link) => this.#select([link]));
    this.table.isMarked = (link) => this.#isMarked(link);
    this.table.element.classList.add("pv-short");
    this.stepMenu = stepMenu(info, this.step, (step) => {
      this.step = step;
      shell.sync();
    });
    if (info.isCut) this.stepMenu.options[0].text = "The steps held";
    /** @type {["host" | "device", string][]} */
    const metrics = [
      ["host", "Host time"],
      ["device", "Device time"],
    ];
    const metricMenu = segmented("Width", metrics, this.metric, (metric) => {
      this.metric = metric;
      shell.sync();
    });
    const toolbar = el("div", "pv-toolbar", (info.hasDevice || this.metric === "device") && metricMenu);
    toolbar.append(this.stepMenu, this.legend);
    this.parts = [this.ribbons.surface.element, this.caption, this.table.element];
    this.element = el("div", "pv-view", toolbar, this.empty, ...this.parts);
  }

  get data() {
    return /** @type {Links} */ (this.#data.value);
  }

  async sync() {
    const { shell, ribbons, table } = this;
    const { theme, info } = shell;
    const previous = this.#marked.value;
    const marked = await this.#marked.get(shell.selectionVersion, () => this.#loadMarks());
    const { step, metric } = this;
    const data = await this.#data.get(step, () => shell.ask("links", { step }));
    await this.#groups.get([step, metric], () => {
      const roots = groupLinks(data, metric);
      this.#wholeNs = roots.reduce((sum, root) => sum + root.backwardNs, 0);
      if (ribbons.unfolded.size === 0) ribbons.unfolded = firstUnfolded(roots, ribbons.style.isCostly);
      this.#listed = null;
      ribbons.show(roots);
      return roots;
    });

    const { forwardName, backwardName, module, modulePaths } = data;
    const texts = [forwardName.names, backwardName.names, modulePaths];
    const [forward, backward, modules] = texts.map((names) => names.map((name) => shell.matches(name)));
    this.#isMatch = Array.from(
      module,
      (_, link) =>
        forward[forwardName.index[link]] || backward[backwardName.index[link]] || modules[module[link]],
    );
    const rows = (this.#listed?.links ?? [...module.keys()]).filter((link) => this.#isMatch[link]);
    table.show(this.#columns(), rows, "No pair matches the search.");
    if (marked !== previous && shell.selectedIn !== this) table.revealMarked();
    if (shell.search) shell.showMatches(rows.length ? counted(rows.length, "pair") : "No match");
    this.#showCaption(rows.length);
    /** @type {[string, string][]} */
    const keys = [FORWARD, BACKWARD].map((phase) => [
      info.phases[phase].name,
      theme.pick(info.phases[phase].colours),
    ]);
    fill(
      this.legend,
      ...legend([...keys, [`${info.costly.ratio}× its forward or more`, theme.pick(info.costly.colours)]]),
    );

    this.empty.hidden = module.length > 0;
    for (const part of [...this.parts, this.legend]) part.hidden = module.length === 0;
    if (module.length) await ribbons.surface.drawn();
  }

  state() {
    return { metric: this.metric, step: this.step ?? "all" };
  }

  /** @param {number} direction */
  nextMatch(direction) {
    this.table.step(direction);
  }

  /** A selection made elsewhere takes the view to its step. */
  async #loadMarks() {
    const { backwardId, steps } = await this.shell.ask("link_marks", {});
    if (this.shell.selectedIn !== this) {
      this.#listed = null;
      const index = this.shell.info.steps.findIndex(({ step }) => steps.includes(step));
      if (index >= 0 && this.step !== null && !steps.includes(this.step)) {
        this.step = this.shell.info.steps[index].step;
        this.stepMenu.selectedIndex = index + 1;
      }
    }
    return new Set(backwardId);
  }

  /** @param {number} link */
  #isMarked(link) {
    return this.#marked.value?.has(this.data.backwardId[link]) ?? false;
  }

  /** @param {number[]} links */
  #select(links) {
    this.shell.select({ by: "links", ids: links.map((link) => this.data.backwardId[link]) }, this);
  }

  /** @param {number} count */
  #showCaption(count) {
    const listed = this.#listed;
    const onclick = () => {
      this.#listed = null;
      this.shell.sync();
    };
    fill(
      this.caption,
      el("strong", {}, counted(count, "pair"), listed && ` of ${listed.label || listed.nodeLabel}`),
      listed && el("button", { className: "pv-link", onclick }, "Show all"),
      !this.shell.info.hasModules && el("span", "pv-muted", `Grouped by op. ${this.shell.info.needsStacks}`),
    );
  }

  /**
   * @param {Group} group
   * @returns {import("../ui/tooltip.js").Tip}
   */
  #tip({ key, label, name, nodeLabel, isLinked, links, forwardNs, backwardNs, children }) {
    const action = this.ribbons.unfolded.has(key)
      ? "Click to fold."
      : "Click its name on the left to unfold it.";
    return {
      title: label || nodeLabel,
      name,
      rows: [
        isLinked && ["Forward", formatNs(forwardNs)],
        ["Backward", formatNs(backwardNs)],
        isLinked && ["Ratio", formatRatio(backwardNs / forwardNs)],
        [children.length ? "Costliest node" : "Node", nodeLabel],
        ["Nodes", formatCount(links.length)],
      ],
      hint: children.length ? action : undefined,
    };
  }

  /** @returns {Column[]} */
  #columns() {
    const { theme, info } = this.shell;
    const { forwardName, backwardName, isInferred, module, modulePaths, distinctLabels } = this.data;
    const [forwardNs, backwardNs] = [this.data.forwardNs[this.metric], this.data.backwardNs[this.metric]];
    const [ahead, back] = [FORWARD, BACKWARD].map((phase) => theme.pick(info.phases[phase].colours));
    const ratio = (/** @type {number} */ link) =>
      forwardNs[link] > 0 ? backwardNs[link] / forwardNs[link] : Number.NaN;
    const width = { leastPx: 90, grows: 2 };
    /** @type {(Column | false)[]} */
    const columns = [
      info.hasModules && {
        title: "Module",
        leastPx: 90,
        grows: 3,
        value: (link) => distinctLabels[module[link]] ?? "–",
        tip: (link) => modulePaths[module[link]] ?? "",
      },
      {
        title: "Forward op",
        ...width,
        value: (link) =>
          (forwardName.labels[forwardName.index[link]] ?? "–") + (isInferred[link] ? " (inferred)" : ""),
        tip: (link) => forwardName.names[forwardName.index[link]] ?? "No forward op is known",
      },
      {
        title: "Backward node",
        ...width,
        value: (link) => backwardName.labels[backwardName.index[link]],
        tip: (link) => backwardName.names[backwardName.index[link]],
      },
      {
        title: "Forward",
        leastPx: 76,
        grows: 1,
        value: (link) => forwardNs[link],
        format: formatNs,
        bar: () => ahead,
      },
      {
        title: "Backward",
        leastPx: 76,
        grows: 1,
        value: (link) => backwardNs[link],
        format: formatNs,
        bar: () => back,
      },
      {
        title: "Ratio",
        help: "Backward time divided by forward time",
        leastPx: 68,
        value: ratio,
        format: formatRatio,
        isAlarming: (link) => ratio(link) >= info.costly.ratio && backwardNs[link] >= 0.002 * this.#wholeNs,
      },
    ];
    return columns.filter((column) => column !== false);
  }
}
