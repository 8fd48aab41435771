import { FLAME_KEYS, FlameGraph } from "../canvas/flame/flame-graph.js";
import { layOut, pathTo } from "../canvas/flame/flame-layout.js";
import { FlameSearch } from "../canvas/flame/flame-search.js";
import { mainCategories } from "../data/trees.js";
import { BACKWARD, FORWARD, MODULE, OTHER } from "../enum-codes.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { Colouring } from "../ui/colouring.js";
import { dropdown, foldMenu, noMatch, pythonMenu, segmented, stepMenu } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { counted, formatBytes, formatCount, formatNs, formatRatio, formatShare } from "../ui/format.js";
import { CallersCallees } from "./callers-callees.js";
import { TraceState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { FlameOptions, FlameTree, Metric } from "../data/types.js" */
/** @import { GraphState } from "../canvas/flame/flame-graph.js" */
/** @import { FlameCosts } from "../data/flame-costs.js" */

const MAX_ODD_NAMED = 3;
const METRICS = {
  wall: "Wall time",
  host: "Host time",
  device: "Device time",
  calls: "Calls",
  events: "Events",
  bytes: "Bytes allocated",
};

class FlameView {
  /** @type {[string, string][]} */
  keys = [...FLAME_KEYS, ["U", "Unfold the repeated layers that are zoomed to, or fold them again"]];
  unfold = el("button", { className: "pv-link", hidden: true, onclick: () => this.#toggleFocus() });
  note = el("p", "pv-note");
  hint = el("p", "pv-note");
  callers = el(
    "button",
    { className: "pv-link", hidden: true, onclick: () => this.#toggleCallers() },
    "Callers and callees",
  );
  /** @type {Memo<void>} */
  #callersShown = new Memo();
  /** @type {Memo<FlameCosts>} */
  #flame = new Memo();
  /** @type {Memo<void>} */
  #marks = new Memo();
  /** Each node's category, or for a frame or a module that of most of its cost. @type {ArrayLike<number>} */
  #category = [];

  /**
   * @param {Shell} shell
   * @param {Partial<FlameOptions> & { graph?: GraphState, colourBy?: import("../ui/colouring.js").ColourBy,
   *   showsCallers?: boolean }} saved
   */
  constructor(shell, { graph: savedGraph, colourBy, showsCallers = false, ...options }) {
    this.shell = shell;
    this.trace = shell.shared(TraceState);
    /** @type {FlameOptions} */
    this.options = {
      layout: "top-down",
      python: "user",
      metric: shell.info.flameMetric,
      step: null,
      lane: null,
      fold: true,
      unfolded: [],
      ...options,
    };
    // An HTML page may hold fewer steps than the widget that it came from, so the saved step may be missing.
    if (!shell.info.steps.some(({ step }) => step === this.options.step)) this.options.step = null;
    this.colouring = new Colouring(shell, colourBy);
    this.graph = new FlameGraph(shell, {
      label: (node) => (this.#oddRatio(node) ? "▲ " : "") + this.tree.labels[this.tree.label[node]],
      figure: (node) => this.#figure(node),
      colour: (node) => this.#colour(node),
      parts: (node) => this.#parts(node),
      tip: (node) => this.#tip(node),
      pick: (node) => this.#pick(node),
    });
    this.graph.saved = savedGraph;
    this.searched = new FlameSearch(this.graph, (node) => this.#pick(node));
    this.showsCallers = showsCallers;
    this.callersCallees = new CallersCallees(shell, {
      colour: (node) => this.#colour(node),
      amount: (value) => this.#amount(value),
    });
    const { graph } = this;
    const footer = el("div", "pv-toolbar", graph.crumbs, this.colouring.element);
    this.element = el(
      "div",
      "pv-view",
      this.#toolbar(),
      footer,
      graph.surface.element,
      el("div", "pv-toolbar pv-actions", this.unfold, this.callers),
      this.note,
      this.hint,
      this.callersCallees.element,
    );
    this.element.onkeydown = ({ key, ctrlKey, metaKey }) => {
      if (key === "u" && !ctrlKey && !metaKey && !this.unfold.hidden) this.#toggleFocus();
    };
    graph.viewport.listeners.push(() => this.#offerUnfolding());
  }

  /** The flame graph that is drawn. It lags behind `options` while new data is being fetched. */
  get flame() {
    return /** @type {FlameCosts} */ (this.#flame.value);
  }

  get tree() {
    return this.flame.tree;
  }

  async sync() {
    const { shell, graph, options } = this;
    const flame = await this.#flame.get(options, () => this.#load(options));
    const { tree } = flame;
    const total = tree.total[options.metric];
    const hasParts = options.layout === "modules" && tree.kinds.includes(MODULE);
    const parts = hasParts ? [FORWARD, ...(tree.backward[0] > 0 ? [BACKWARD] : [])] : [];
    // The legend lists only the colours of nodes that are wide enough to be seen.
    const seen = [...total.keys()].filter((node) => total[node] > 0.001 * total[0]);
    this.colouring.update((by) => {
      const codes = seen.map((node) =>
        by === "kind" ? this.#kind(node) : by === "phase" ? tree.phase[node] : this.#category[node],
      );
      return by === "phase" ? [...codes, ...parts] : codes;
    });
    graph.isMatch = this.searched.update(shell, tree, total, flame.repeats.search);
    const sum = this.searched.sum(total);
    if (shell.search)
      shell.showMatches(
        sum
          ? `${this.#amount(sum)} · ${formatShare(sum, total[0])}`
          : noMatch(shell.info, this.options.python),
      );
    await this.#marks.get([options, shell.selectionVersion], async () => {
      const frames = this.#clickedFrame() ?? (await shell.wait(this.trace.engine.selectedFrames(flame)));
      graph.marked = frames.filter((node) => total[node] > 0);
      if (shell.shouldReveal) graph.revealMarked();
    });
    const isLost = this.trace.engine.selection !== null && graph.marked.length === 0;
    this.hint.textContent = isLost
      ? "The selection has no frame with this width, step, thread and Python."
      : "";
    await this.#showCallers();
    await graph.surface.drawn();
  }

  /** Show the callers and callees of the zoomed frame. A bottom-up graph already shows the callers. */
  async #showCallers() {
    const { callersCallees, graph, flame } = this;
    this.callers.hidden = graph.focus === 0 || flame.isBottomUp;
    this.callers.ariaPressed = String(this.showsCallers);
    callersCallees.element.hidden = this.callers.hidden || !this.showsCallers;
    if (callersCallees.element.hidden) return;
    const label = flame.tree.label[graph.focus];
    await this.#callersShown.get([flame.options, label], () =>
      callersCallees.show(flame.tree, flame.options.metric, label),
    );
    await Promise.all(callersCallees.graphs.map(({ surface }) => surface.drawn()));
  }

  #toggleCallers() {
    this.showsCallers = !this.showsCallers;
    this.shell.sync();
  }

  /** @param {number} node */
  #colour(node) {
    return this.colouring.of(this.tree.phase[node], this.#kind(node), this.#category[node]);
  }

  state() {
    return {
      ...this.flame.options,
      colourBy: this.colouring.by,
      showsCallers: this.showsCallers,
      graph: this.graph.state(),
    };
  }

  /** The node that the user clicked, if the selection came from this graph. Only that node is outlined. */
  #clickedFrame() {
    const pick = this.trace.engine.selection?.picks.at(-1);
    const isOwn = Object.entries(this.flame.options).every(
      ([name, value]) => JSON.stringify(Object(pick)[name]) === JSON.stringify(value),
    );
    return pick?.by === "frame" && isOwn ? [pick.node] : null;
  }

  /** The group of repeated layers that is zoomed to, if it is merged or the user has expanded it. */
  #focusedGroup() {
    const [{ repeats, options }, label] = [this.flame, this.tree.label[this.graph.focus]];
    const [group, count] = [repeats.group[label], repeats.members[label]?.length];
    return group && (count > 1 || options.unfolded.includes(group)) ? { group, count } : null;
  }

  #offerUnfolding() {
    const found = this.#focusedGroup();
    const text = found && found.count > 1 ? `Unfold these ${found.count}` : "Fold";
    if (this.unfold.textContent !== text) this.unfold.textContent = text;
    // This runs on every animation frame, and assigning `hidden` would force a layout even if unchanged.
    this.unfold.toggleAttribute("hidden", found === null);
    // The 0 key zooms out without calling `sync`, so the callers and callees must be hidden here.
    if (this.graph.focus === 0)
      for (const element of [this.callers, this.callersCallees.element])
        element.toggleAttribute("hidden", true);
  }

  #toggleFocus() {
    const { group, count } = this.#focusedGroup() ?? { group: "", count: 0 };
    const others = this.options.unfolded.filter((one) => one !== group);
    this.options = { ...this.options, unfolded: count > 1 ? [...others, group] : others };
    this.shell.sync();
  }

  /** An outlier layer's time divided by that of its siblings, or else 0. @param {number} node */
  #oddRatio(node) {
    return this.flame.repeats.oddRatio[this.tree.label[node]] || 0;
  }

  #toolbar() {
    const { info } = this.shell;
    const { layout, metric, python, step, lane } = this.options;
    /** @type {<Name extends keyof FlameOptions>(name: Name) => (value: FlameOptions[Name]) => void} */
    const set = (name) => (value) => {
      this.options = { ...this.options, [name]: value };
      frames.disabled = this.options.layout === "modules";
      this.shell.sync();
    };
    const frames = pythonMenu(info, python, set("python"));
    frames.disabled = layout === "modules";
    /** @type {[FlameOptions["layout"], string, string][]} */
    const layouts = [
      ["top-down", "Top-down", "Callers above what they call"],
      ["bottom-up", "Bottom-up", "Functions by their own time, and under each its callers"],
      ["modules", "By module", "Each module's backward time beside its forward time"],
    ];
    if (info.hasCauses || layout === "causes") {
      layouts.push(["causes", "By cause", "Remote work and callbacks under the call that led to them"]);
    }
    const metrics = /** @type {[Metric, string][]} */ (Object.entries(METRICS));
    /** @type {[number | null, string][]} */
    const threads = info.threads.map((thread) => [thread.lane, thread.name]);
    /** @type {Partial<Record<Metric, boolean>>} */
    const has = { device: info.hasDevice, bytes: info.hasMemory };
    const offered = metrics.filter(([one]) => (has[one] ?? true) || metric === one);
    return el(
      "div",
      "pv-toolbar",
      segmented("Layout", layouts, layout, set("layout")),
      dropdown("Width", offered, metric, set("metric")),
      stepMenu(info, step, set("step")),
      threads.length > 1 && dropdown("Thread", [[null, "All threads"], ...threads], lane, set("lane")),
      frames,
      foldMenu(info, this.options.fold, (fold) => {
        this.options = { ...this.options, unfolded: [] };
        set("fold")(fold);
      }),
    );
  }

  /** @param {FlameOptions} options */
  async #load(options) {
    const flame = await this.shell.wait(this.trace.engine.flame(options));
    const { tree } = flame;
    const { parent, kinds, label, phase } = tree;
    const total = tree.total[options.metric];
    // Sort modules in the model's order, and other nodes in a step's order: main thread, then each phase.
    const rank = (/** @type {number} */ node) => {
      if (kinds[label[node]] === MODULE) return FORWARD - 0.5;
      return options.layout !== "modules" && kinds[label[node]] < 0 && phase[node] === OTHER
        ? -1
        : phase[node];
    };
    /** @type {(one: number, other: number) => number} */
    const compare = (one, other) => {
      if (options.layout === "bottom-up") return total[other] - total[one];
      const [first, second] = [one, other].map(rank);
      return first - second || (kinds[label[one]] === MODULE ? one - other : total[other] - total[one]);
    };
    const focus = this.#flame.value ? sameNode(this.tree, this.graph.focus, tree) : 0;
    this.#flame.value = flame;
    this.#category = flame.isBottomUp ? tree.category : mainCategories(tree, tree.own[options.metric]);
    this.graph.show(layOut(parent, total, compare), focus);
    this.note.textContent = this.#remark(tree, options);
    return flame;
  }

  /**
   * @param {FlameTree} tree
   * @param {FlameOptions} options
   */
  #remark(tree, { metric, layout }) {
    const { info } = this.shell;
    if (metric === "device" && !info.hasDevice) return "The trace has no device work. Choose host time.";
    if (metric === "bytes" && !info.hasMemory) return "To see allocations, record with profile_memory=True.";
    if (tree.total[metric][0] === 0) return "Nothing of this kind ran in the chosen step and thread.";
    if (layout === "modules" && !info.hasModules) return `Grouped by phase. ${info.needsStacks}`;
    const odd = this.flame.repeats.oddRatio.flatMap((ratio, label) =>
      ratio ? [`${tree.labels[label]} takes ${formatRatio(ratio)} the time of the others like it`] : [],
    );
    const [own, whole] = [tree.own[metric][0], tree.total[metric][0]];
    const remarks = [
      own > 0.05 * whole && `${formatShare(own, whole)} is in no frame that is shown.`,
      odd.length > 0 && `▲ ${odd.slice(0, MAX_ODD_NAMED).join("; ")}.`,
      tree.folded > 0 && `The ${formatCount(tree.folded)} narrowest frames are counted in their callers.`,
    ];
    return remarks.filter(Boolean).join(" ");
  }

  /** @param {number} node */
  #pick(node) {
    this.graph.zoomTo(node);
    const { options } = this.flame;
    const scope = options.step === null ? "" : ` in step ${options.step}`;
    /** @type {[string, string]} */
    const figure = [METRICS[options.metric] + scope, this.#amount(this.tree.total[options.metric][node])];
    this.trace.select({ by: "frame", node, ...options, figure }, true);
  }

  /** @param {number} node */
  #kind(node) {
    return this.tree.kinds[this.tree.label[node]];
  }

  /** @param {number} value */
  #amount(value) {
    const { metric } = this.flame.options;
    if (metric === "bytes") return formatBytes(value);
    if (metric === "events") return counted(value, "event");
    return metric === "calls" ? counted(value, "call") : formatNs(value);
  }

  /** @param {number} node */
  #figure(node) {
    const [{ forward, backward, total }, { metric }] = [this.tree, this.flame.options];
    if (this.#kind(node) !== MODULE || backward[node] === 0) return this.#amount(total[metric][node]);
    return `${this.#amount(forward[node])} forward, ${this.#amount(backward[node])} backward`;
  }

  /**
   * @param {number} node
   * @returns {[number, string][] | null}
   */
  #parts(node) {
    if (this.#kind(node) !== MODULE || this.colouring.by !== "phase") return null;
    const [{ forward, backward, total }, { metric }] = [this.tree, this.flame.options];
    return [
      [forward[node] / total[metric][node], this.colouring.of(FORWARD, 0, -1)],
      [backward[node] / total[metric][node], this.colouring.of(BACKWARD, 0, -1)],
    ];
  }

  /**
   * @param {number} node
   * @returns {import("../ui/tooltip.js").Tip}
   */
  #tip(node) {
    const { label, labels, names, own, total, forward, backward } = this.tree;
    const { metric } = this.flame.options;
    const isMixed = forward[node] > 0 && backward[node] > 0;
    const isTopDown = !this.flame.isBottomUp;
    const share = (/** @type {number} */ value) =>
      `${this.#amount(value)} · ${formatShare(value, total[metric][0])}`;
    return {
      title: labels[label[node]],
      name: names[label[node]],
      rows: [
        ["Total", share(total[metric][node])],
        isTopDown && own[metric][node] > 0 && ["Self", share(own[metric][node])],
        isMixed && ["Forward", this.#amount(forward[node])],
        isMixed && ["Backward", this.#amount(backward[node])],
        metric !== "wall" && total.wall[node] > 0 && ["Wall time", formatNs(total.wall[node])],
        metric !== "host" && total.host[node] > 0 && ["Host time", formatNs(total.host[node])],
        metric !== "device" && total.device[node] > 0 && ["Device time", formatNs(total.device[node])],
        isTopDown && own.calls[node] > 0 && ["Calls", formatCount(own.calls[node])],
        isTopDown && own.events[node] > own.calls[node] && ["Events", formatCount(own.events[node])],
      ],
    };
  }
}

/**
 * Find the node of a new tree that best matches `node` of the old tree, so that the zoom survives a change.
 * @param {FlameTree} old
 * @param {number} node
 * @param {FlameTree} tree
 */
function sameNode(old, node, tree) {
  let found = 0;
  for (const above of pathTo(old.parent, node).slice(1)) {
    const name = old.names[old.label[above]];
    const child = tree.parent.findIndex(
      (parent, one) => parent === found && tree.names[tree.label[one]] === name,
    );
    if (child < 0) break;
    found = child;
  }
  return found;
}

declareTab("trace", "flame", (shell, saved) => new FlameView(shell, saved));
