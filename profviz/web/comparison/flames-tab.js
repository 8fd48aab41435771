import { FLAME_KEYS, ROW_PX } from "../canvas/flame/flame-graph.js";
import { outermost } from "../canvas/flame/flame-layout.js";
import { FlameSearch } from "../canvas/flame/flame-search.js";
import { LinkedFlames } from "../canvas/flame/linked-flames.js";
import { totals } from "../data/trees.js";
import { declareTab } from "../tabs.js";
import { foldMenu, legend } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { ComparisonState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { FlameStyle, GraphState } from "../canvas/flame/flame-graph.js" */
/** @import { Tree } from "./state.js" */

/** Used in place of a run's index for the differential flame graph, which shows both runs. */
const BOTH = -1;
/** If a flame graph starts with a chain of single calls longer than this, we scroll past the chain. */
const LONG_TRUNK = 8;
// Stacked flame graphs share STACK_PX of height, but each stays between the minimum and the maximum.
const [STACK_PX, MIN_STACKED_PX, MAX_STACKED_PX] = [560, 100, 240];

/**
 * A comparison's flame graphs: one for each compared run on a common scale, or one differential graph.
 * In a diff, the coloured part of a frame is its change. Otherwise frames have their phase's colour.
 */
class ComparisonFlames {
  keys = FLAME_KEYS;
  legend = el("div", "pv-legend");
  /** @type {Tree | null} */
  #tree = null;
  /** Each node's width in the differential graph, wide enough for either run. @type {Float64Array} */
  #widths = new Float64Array();
  #saved;

  /**
   * @param {Shell} shell
   * @param {boolean} isDifferential
   * @param {{ focus?: number, graphs?: GraphState[] }} saved
   */
  constructor(shell, isDifferential, saved) {
    this.#saved = saved;
    this.shell = shell;
    this.comparison = shell.shared(ComparisonState);
    this.sides = isDifferential ? [BOTH] : [...this.comparison.info.labels.keys()];
    this.menu = foldMenu(this.comparison.info, this.comparison.options.fold, (fold) => {
      this.comparison.options = { ...this.comparison.options, fold };
      shell.sync();
    });
    const labels = this.sides.map((side) => this.comparison.info.labels[side] ?? "Differential flame graph");
    this.flames = new LinkedFlames(shell, labels, (index) => this.#style(this.sides[index]));
    this.searched = new FlameSearch(this.flames, (node) => this.flames.zoom(node));
    this.flames.onZoom = (node) => this.comparison.setFocus(this.tree, node);
    this.flames.element.classList.toggle("pv-stacked", !this.comparison.info.isDiff);
    const toolbar = el("div", "pv-toolbar", this.flames.crumbs, this.legend, this.menu);
    this.element = el("div", "pv-view", toolbar, this.flames.element);
  }

  get tree() {
    return /** @type {Tree} */ (this.#tree);
  }

  async sync() {
    const { shell, comparison, flames } = this;
    const tree = await comparison.tree();
    const [focus, nodes] = [await comparison.focusIn(tree), await comparison.marked()];
    this.menu.selectedIndex = Number(!tree.moved);
    const isNew = tree !== this.#tree;
    if (isNew) this.#show(tree);
    const wanted = new Set([...nodes].map((node) => tree.moved?.[node] ?? node));
    const marked = outermost({ parent: tree.parent, total: this.#widths }, (node) => wanted.has(node));
    if (comparison.options.zoomsToRow) flames.zoom(marked.length === 1 ? marked[0] : 0);
    else if (isNew || focus !== flames.focus) flames.zoom(focus);
    if (isNew) this.#scrollToStart();
    const isMatch = this.searched.update(shell, tree, this.#widths);
    if (isMatch) {
      const sums = tree.total.map((total) => comparison.amount(this.searched.sum(total), tree.metric));
      shell.showMatches(
        this.searched.nodes.length
          ? `${sums.join(comparison.info.isDiff ? " → " : " · ")} with callees`
          : "No match",
      );
    }
    legend(tree.phase ? this.#phaseLegend(tree.phase) : comparison.legend(), this.legend);
    await flames.draw(marked, isMatch);
  }

  state() {
    return { focus: this.flames.focus, graphs: this.flames.state() };
  }

  /**
   * @param {number} side
   * @returns {Omit<FlameStyle, "pick">}
   */
  #style(side) {
    const { shell, comparison } = this;
    const delta = (/** @type {number} */ node) => this.tree.total[1][node] - this.tree.total[0][node];
    const width = (/** @type {number} */ node) => (this.tree.total[side] ?? this.#widths)[node];
    return {
      label: (node) => this.tree.labels[this.tree.label[node]],
      figure: (node) =>
        comparison.amount(side === BOTH ? delta(node) : width(node), this.tree.metric, side === BOTH),
      colour: (node) => {
        const phase = shell.info.phases[this.tree.phase?.[node] ?? -1];
        return phase ? shell.theme.pick(phase.colours) : shell.theme.colours.line;
      },
      parts: (node) => {
        const { verdict } = this.tree;
        // Colour the change only in the graph of the run in which this node costs more.
        if (!verdict || (side !== BOTH && (side === 1) !== delta(node) > 0)) return null;
        return [[Math.abs(delta(node)) / width(node), comparison.colour(delta(node), verdict[node])]];
      },
      tip: (node) => comparison.tip(this.tree, node),
    };
  }

  /** @param {Tree} tree */
  #show(tree) {
    const { parent, own, total, metric } = tree;
    const { comparison, flames, sides } = this;
    this.#tree = tree;
    this.#widths = totals(
      parent,
      own[0].map((_, node) => Math.max(...own.map((side) => side[node]))),
    );
    const widths = sides.map((side) => total[side] ?? this.#widths);
    const stackedPx = ROW_PX * Math.floor(STACK_PX / ROW_PX / sides.length);
    const maxPx = Math.max(MIN_STACKED_PX, Math.min(MAX_STACKED_PX, stackedPx));
    flames.show(tree, widths, this.#widths, comparison.info.isDiff ? [160, 340] : [MIN_STACKED_PX, maxPx]);
    const texts = comparison.info.labels.map(
      (label, side) => `${label} · ${comparison.amount(total[side][0], metric)}`,
    );
    for (const [index, side] of sides.entries())
      flames.titles[index].textContent = texts[side] ?? texts.join(" → ");
  }

  /**
   * @param {Int8Array} phaseOfNode
   * @returns {[string, string][]}
   */
  #phaseLegend(phaseOfNode) {
    const { info, theme } = this.shell;
    const phases = info.phases.filter((_, phase) => this.#widths[phaseOfNode.indexOf(phase)] > 0);
    return phases.map(({ name, colours }) => [name, theme.pick(colours)]);
  }

  /** Set the scroll position of a new tree, or restore the saved one. */
  #scrollToStart() {
    const { flames } = this;
    // Instruction counts start with a long chain of interpreter frames that every call shares.
    const trunk = flames.graphs[0].layout?.rowStarts.findIndex((first, row) => first > row) ?? 0;
    if (flames.focus === 0 && trunk > LONG_TRUNK) flames.graphs[0].surface.scrollTo((trunk - 3) * ROW_PX);
    if (this.#saved.focus === flames.focus) flames.restore(this.#saved.graphs ?? []);
    this.#saved = {};
  }
}

declareTab("comparison", "flames", (shell, saved) => new ComparisonFlames(shell, false, saved));
declareTab("comparison", "difference", (shell, saved) => new ComparisonFlames(shell, true, saved));
