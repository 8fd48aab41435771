import { FLAME_KEYS, FlameGraph } from "../canvas/flame/flame-graph.js";
import { layOut, pathTo, totals } from "../canvas/flame/flame-layout.js";
import { FlameSearch } from "../canvas/flame/flame-search.js";
import { BACKWARD, FORWARD, MODULE, OTHER } from "../codes.js";
import { Memo } from "../shell.js";
import { Colouring } from "../ui/colouring.js";
import { dropdown, pythonMenu, segmented, stepMenu } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { counted, formatBytes, formatCount, formatNs, formatShare } from "../ui/format.js";

/** @import { Shell } from "../shell.js" */
/** @import { FlameOptions, FlameTree, Metric } from "../types.js" */
/** @typedef {FlameTree & { metric: Metric, total: Record<Metric, Float64Array> }} Tree */

/** @typedef {[focus: number, low: number, high: number]} Zoom */

/** The Flame tab. */
export class FlameView {
  keys = FLAME_KEYS;
  note = el("p", "pv-note");
  /** @type {Memo<Tree>} */
  #tree = new Memo();
  /** @type {Memo<void>} */
  #marks = new Memo();
  #search = new FlameSearch();
  /** The frame that the selection came from. */
  #picked = -1;
  /** @type {FlameOptions} */
  #shown;
  /** @type {Zoom | undefined} */
  #firstZoom;

  /**
   * @param {Shell} shell
   * @param {Partial<FlameOptions> & { zoom?: Zoom }} options
   */
  constructor(shell, { zoom, ...options }) {
    this.#firstZoom = zoom;
    this.shell = shell;
    /** @type {FlameOptions} */
    this.options = { layout: "top-down", python: "user", metric: "host", step: null, lane: null, ...options };
    this.#shown = this.options;
    this.colouring = new Colouring(shell);
    this.graph = new FlameGraph(shell, {
      label: (node) => this.tree.labels[this.tree.label[node]],
      figure: (node) => this.#figure(node),
      colour: (node) => this.colouring.of(this.tree.phase[node], this.#kind(node)),
      parts: (node) => this.#parts(node),
      tip: (node) => this.#tip(node),
      pick: (node) => this.#pick(node),
    });
    const { graph } = this;
    const footer = el("div", "pv-toolbar", graph.crumbs, this.colouring.element);
    this.element = el("div", "pv-view", this.#toolbar(), footer, graph.surface.element, this.note);
  }

  get tree() {
    return /** @type {Tree} */ (this.#tree.value);
  }

  async sync() {
    const { shell, graph, options } = this;
    const tree = await this.#tree.get(options, () => this.#load(options));
    await this.#marks.get([options, shell.selectionVersion], async () => {
      if (shell.selectedIn === this && this.#picked >= 0) {
        graph.marked = this.#picked > 0 ? [this.#picked] : [];
        return;
      }
      const { marked } = await shell.ask("flame_marks", options);
      graph.marked = [...marked.keys()].filter((node) => marked[node]);
      graph.revealMarked();
    });
    if (this.#firstZoom) {
      const [focus, low, high] = this.#firstZoom;
      graph.zoomTo(focus, false);
      graph.viewport.show(low, high);
      this.#firstZoom = undefined;
    }
    const hasParts = options.layout === "modules" && tree.kinds.includes(MODULE);
    const parts = hasParts ? [FORWARD, ...(tree.backward[0] > 0 ? [BACKWARD] : [])] : [];
    this.colouring.update([...tree.phase, ...parts], tree.kinds);
    const total = tree.total[tree.metric];
    graph.isMatch = this.#search.update(shell, tree, total);
    const sum = this.#search.sum(total);
    if (shell.search)
      shell.showMatches(sum ? `${this.#amount(sum)} · ${formatShare(sum, total[0])}` : "No match");
    await graph.surface.drawn();
  }

  state() {
    const { focus, viewport } = this.graph;
    return { ...this.options, zoom: [focus, Math.round(viewport.low), Math.round(viewport.high)] };
  }

  /** @param {number} direction */
  nextMatch(direction) {
    this.#search.step(this.graph.focus, direction, (node) => this.#pick(node));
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
    /** @type {[Metric, string][]} */
    const metrics = [
      ["host", "Host time"],
      ["device", "Device time"],
      ["calls", "Calls"],
      ["bytes", "Bytes allocated"],
    ];
    /** @type {[number | null, string][]} */
    const threads = info.threads.map((thread) => [thread.lane, thread.name]);
    const has = { host: true, device: info.hasDevice, calls: true, bytes: info.hasMemory };
    const offered = metrics.filter(([one]) => has[one] || metric === one);
    return el(
      "div",
      "pv-toolbar",
      segmented("Layout", layouts, layout, set("layout")),
      dropdown("Width", offered, metric, set("metric")),
      stepMenu(info, step, set("step")),
      threads.length > 1 && dropdown("Thread", [[null, "All threads"], ...threads], lane, set("lane")),
      frames,
    );
  }

  /** @param {FlameOptions} options */
  async #load(options) {
    const answer = await this.shell.ask("flame", options);
    const { parent, own, kinds, label, phase } = answer;
    const entries = Object.entries(own).map(([metric, weights]) => [metric, totals(parent, weights)]);
    /** @type {Tree} */
    const tree = { ...answer, metric: options.metric, total: Object.fromEntries(entries) };
    const total = tree.total[options.metric];
    // Modules keep the model's order. The rest reads as a step runs: the loop's thread, then phase by phase.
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
    const focus = this.#tree.value ? sameNode(this.tree, this.graph.focus, tree) : 0;
    [this.#tree.value, this.#shown, this.#picked] = [tree, options, -1];
    this.graph.show(layOut(parent, total, compare), focus);
    this.note.textContent = this.#remark(tree, options);
    return tree;
  }

  /**
   * @param {Tree} tree
   * @param {FlameOptions} options
   */
  #remark(tree, { metric, layout }) {
    const { info } = this.shell;
    if (metric === "device" && !info.hasDevice) return "The trace has no device work. Choose host time.";
    if (metric === "bytes" && !info.hasMemory) return "To see allocations, record with profile_memory=True.";
    if (tree.total[metric][0] === 0) return "Nothing of this kind ran in the chosen step and thread.";
    if (layout === "modules" && !info.hasModules) return `Grouped by phase. ${info.needsStacks}`;
    return tree.folded
      ? `The ${formatCount(tree.folded)} narrowest frames are counted in their callers.`
      : "";
  }

  /** @param {number} node */
  #pick(node) {
    this.#picked = node;
    this.graph.marked = node > 0 ? [node] : [];
    this.graph.zoomTo(node);
    this.shell.select({ by: "frame", node, ...this.#shown }, this);
  }

  /** @param {number} node */
  #kind(node) {
    return this.tree.kinds[this.tree.label[node]];
  }

  /** @param {number} value */
  #amount(value) {
    if (this.tree.metric === "bytes") return formatBytes(value);
    return this.tree.metric === "calls" ? counted(value, "call") : formatNs(value);
  }

  /** @param {number} node */
  #figure(node) {
    const { forward, backward, total, metric } = this.tree;
    if (this.#kind(node) !== MODULE || backward[node] === 0) return this.#amount(total[metric][node]);
    return `${this.#amount(forward[node])} → ${this.#amount(backward[node])}`;
  }

  /**
   * @param {number} node
   * @returns {[number, string][] | null}
   */
  #parts(node) {
    if (this.#kind(node) !== MODULE || !this.colouring.byPhase) return null;
    const { forward, backward, total, metric } = this.tree;
    return [
      [forward[node] / total[metric][node], this.colouring.of(FORWARD, 0)],
      [backward[node] / total[metric][node], this.colouring.of(BACKWARD, 0)],
    ];
  }

  /**
   * @param {number} node
   * @returns {import("../ui/tooltip.js").Tip}
   */
  #tip(node) {
    const { label, labels, names, own, total, metric, forward, backward } = this.tree;
    const isMixed = forward[node] > 0 && backward[node] > 0;
    const isTopDown = this.#shown.layout !== "bottom-up";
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
        metric !== "host" && total.host[node] > 0 && ["Host time", formatNs(total.host[node])],
        metric !== "device" && total.device[node] > 0 && ["Device time", formatNs(total.device[node])],
        isTopDown && own.calls[node] > 0 && ["Calls", formatCount(own.calls[node])],
      ],
    };
  }
}

/**
 * The node of a new tree that is closest to one of the old, so that changing the step keeps the zoom.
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
