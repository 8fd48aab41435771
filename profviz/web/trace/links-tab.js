import { linkedNodes, linksInStep } from "../data/links.js";
import { BACKWARD, FORWARD } from "../enum-codes.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { foldMenu, legend, segmented, stepMenu } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { counted, formatCount, formatNs, formatRatio } from "../ui/format.js";
import { numberColumn, Table, tableKeys } from "../ui/table.js";
import { firstUnfolded, groupLinks } from "./link-groups.js";
import { Ribbons } from "./link-ribbons.js";
import { TraceState } from "./state.js";

/** @import { Group } from "./link-groups.js" */
/** @import { Shell } from "../shell.js" */
/** @import { Column, TableState } from "../ui/table.js" */
/** @import { Links } from "../data/types.js" */

/** The Links tab, which pairs each forward op with its backward node. */
class LinksView {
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
  /** The key of the module whose pairs the table lists, or null for all. @type {string | null} */
  #listed;
  /** Whether the default or saved set of expanded modules has been applied yet. */
  #isUnfolded;
  #savedScrollPx;

  /**
   * @param {Shell} shell
   * @param {{ metric?: "host" | "device" | null, step?: number | "all" | null, unfolded?: string[], fold?: boolean,
   *   listed?: string | null, scrollPx?: number, table?: TableState }} options
   */
  constructor(shell, options) {
    const { info } = shell;
    this.shell = shell;
    this.trace = shell.shared(TraceState);
    this.#listed = options.listed ?? null;
    this.#isUnfolded = options.unfolded !== undefined;
    this.#savedScrollPx = options.scrollPx;
    this.metric = options.metric ?? (info.hasDevice ? "device" : "host");
    this.fold = options.fold ?? true;
    this.step =
      options.step === "all"
        ? null
        : (info.steps.find(({ step }) => step === options.step)?.step ?? info.typicalStep);
    this.ribbons = new Ribbons(shell, {
      isMarked: (group) => group.links.some((link) => this.#isMarked(link)),
      isFaded: (group) => !group.links.some((link) => this.#isMatch[link]),
      tip: (group) => this.#tip(group),
      pick: (group) => {
        this.#listed = group.key;
        this.#select(group.links);
        shell.sync();
      },
    });
    this.ribbons.unfolded = new Set(options.unfolded);
    this.table = new Table("Pairs", "Backward", (link) => this.#select([link]), options.table);
    this.searched = this.table;
    this.table.isMarked = (link) => this.#isMarked(link);
    this.table.element.classList.add("pv-short");
    this.stepMenu = stepMenu(info, this.step, (step) => {
      [this.step, this.#listed] = [step, null];
      shell.sync();
    });
    if (info.isCut && !info.blocks) this.stepMenu.options[0].text = "The steps held";
    /** @type {["host" | "device", string][]} */
    const metrics = [
      ["host", "Host time"],
      ["device", "Device time"],
    ];
    const metricMenu = segmented("Width", metrics, this.metric, (metric) => {
      [this.metric, this.#listed] = [metric, null];
      shell.sync();
    });
    const toolbar = el("div", "pv-toolbar", (info.hasDevice || this.metric === "device") && metricMenu);
    const repeats = foldMenu(info, this.fold, (fold) => {
      [this.fold, this.#listed, this.#isUnfolded] = [fold, null, false];
      shell.sync();
    });
    toolbar.append(this.stepMenu, repeats, this.legend);
    this.parts = [this.ribbons.surface.element, this.caption, this.table.element];
    toolbar.hidden = !info.hasLinks;
    this.element = el("div", "pv-view", toolbar, this.empty, ...this.parts);
  }

  get data() {
    return /** @type {Links} */ (this.#data.value);
  }

  async sync() {
    const { shell, ribbons, table } = this;
    const { theme, info } = shell;
    await this.#marked.get(shell.selectionVersion, () => this.#loadMarks());
    const { step, metric, fold } = this;
    const data = await this.#data.get(step, async () => linksInStep(await shell.table("links"), step));
    const roots = await this.#groups.get([step, metric, fold], () => {
      const roots = groupLinks(data, metric, fold);
      if (!this.#isUnfolded) ribbons.unfolded = firstUnfolded(roots);
      this.#isUnfolded ||= roots.length > 0;
      ribbons.show(roots);
      if (this.#savedScrollPx) ribbons.surface.scrollTo(this.#savedScrollPx);
      this.#savedScrollPx = 0;
      return roots;
    });

    const { forwardName, backwardName, module, moduleSearch } = data;
    const [forward, backward] = [forwardName, backwardName].map((texts) => shell.matching(texts));
    const tree = data.trees[Number(fold)];
    const modules = moduleSearch.map((names, at) => shell.matches(names, tree.labels[tree.node[at]]));
    this.#isMatch = Array.from(
      module,
      (_, link) =>
        forward[forwardName.index[link]] || backward[backwardName.index[link]] || modules[module[link]],
    );
    const listed = this.#listed === null ? undefined : groupWith(roots, this.#listed);
    const rows = (listed?.links ?? [...module.keys()]).filter((link) => this.#isMatch[link]);
    table.show(this.#columns(), rows, "No pair matches the search.");
    if (shell.shouldReveal) table.revealMarked();
    if (shell.search) shell.showMatches(rows.length ? counted(rows.length, "pair") : "No match");
    this.#showCaption(rows.length, listed);
    /** @type {[string, string][]} */
    const keys = [FORWARD, BACKWARD].map((phase) => [
      info.phases[phase].name,
      theme.pick(info.phases[phase].colours),
    ]);
    keys.push([`nodes of ${info.costly.ratio}× their forward or more`, theme.pick(info.costly.colours)]);
    legend(keys, this.legend);

    this.empty.hidden = module.length > 0;
    for (const part of [...this.parts, this.legend]) part.hidden = module.length === 0;
    if (module.length) await ribbons.surface.drawn();
  }

  state() {
    const { unfolded, surface } = this.ribbons;
    return {
      metric: this.metric,
      fold: this.fold,
      step: this.step ?? "all",
      unfolded: this.#isUnfolded ? [...unfolded] : undefined,
      listed: this.#listed,
      scrollPx: surface.scrollPx,
      table: this.table.state(),
    };
  }

  /** The ids of the selected backward nodes. If another tab selected them, also switch to their step. */
  #loadMarks() {
    const { selection } = this.trace.engine;
    const { ids, steps } = selection
      ? linkedNodes(selection.events, selection.rows)
      : { ids: [], steps: [-1] };
    // A restored view briefly has no selection, and must not reset the table of pairs because of that.
    if (this.shell.shouldReveal && this.shell.selectionVersion > 0) {
      this.#listed = null;
      const index = this.shell.info.steps.findIndex(({ step }) => steps.includes(step));
      if (index >= 0 && this.step !== null && !steps.includes(this.step)) {
        this.step = this.shell.info.steps[index].step;
        this.stepMenu.selectedIndex = index + 1;
      }
    }
    return new Set(ids);
  }

  /** @param {number} link */
  #isMarked(link) {
    return this.#marked.value?.has(this.data.backwardId[link]) ?? false;
  }

  /** @param {number[]} links */
  #select(links) {
    this.trace.select({ by: "links", ids: links.map((link) => this.data.backwardId[link]) }, true);
  }

  /**
   * @param {number} count
   * @param {Group | undefined} listed
   */
  #showCaption(count, listed) {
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

  /** @returns {(Column | false)[]} */
  #columns() {
    const { theme, info } = this.shell;
    const { forwardName, backwardName, isInferred, module, modulePaths, distinctLabels } = this.data;
    const [forwardNs, backwardNs] = [this.data.forwardNs[this.metric], this.data.backwardNs[this.metric]];
    const [ahead, back] = [FORWARD, BACKWARD].map((phase) => theme.pick(info.phases[phase].colours));
    const ratio = (/** @type {number} */ link) =>
      forwardNs[link] > 0 ? backwardNs[link] / forwardNs[link] : Number.NaN;
    const width = { minPx: 90, grows: 2 };
    return [
      info.hasModules && {
        title: "Module",
        minPx: 90,
        grows: 3,
        keepsEnd: true,
        value: (link) => distinctLabels[module[link]] ?? "–",
        tip: (link) => modulePaths[module[link]] ?? "",
      },
      {
        title: "Forward op",
        skipsPhone: true,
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
      numberColumn("Forward", forwardNs, formatNs, { minPx: 76, bar: () => ahead, skipsPhone: true }),
      numberColumn("Backward", backwardNs, formatNs, { minPx: 76, bar: () => back }),
      {
        title: "Ratio",
        skipsPhone: true,
        help: "Backward time divided by forward time",
        minPx: 68,
        value: ratio,
        format: formatRatio,
        isHighlighted: (link) => this.data.isCostly[this.metric][link] === 1,
      },
    ];
  }
}

/**
 * @param {Group[]} groups
 * @param {string | null} key
 * @returns {Group | undefined}
 */
function groupWith(groups, key) {
  return (
    groups.find((group) => group.key === key) ??
    groups.map(({ children }) => groupWith(children, key)).find(Boolean)
  );
}

declareTab("trace", "links", (shell, saved) => new LinksView(shell, saved));
