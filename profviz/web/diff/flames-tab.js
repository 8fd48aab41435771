import { FLAME_KEYS, FlameGraph, ROW_PX } from "../canvas/flame/flame-graph.js";
import { layOut, outermost, pathTo } from "../canvas/flame/flame-layout.js";
import { FlameSearch } from "../canvas/flame/flame-search.js";
import { totals } from "../data/trees.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { foldMenu, legend } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { DiffState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { GraphState } from "../canvas/flame/flame-graph.js" */
/** @import { Tree } from "./state.js" */

/** Stands for the differential graph, where a side is expected. */
const BOTH = 2;
const LONG_TRUNK = 8;

/**
 * Flame graphs of a diff, which zoom and point together: one for each side, or the differential one.
 * The coloured part of a frame is how much it grew or shrank.
 */
class DiffFlames {
  keys = FLAME_KEYS;
  legend = el("div", "pv-legend");
  /** @type {Tree | null} */
  #tree = null;
  /** Each node's width in the differential graph: room for the larger side. @type {Float64Array} */
  #widths = new Float64Array();
  /** @type {Memo<void>} */
  #marks = new Memo();
  #search = new FlameSearch();
  #focus = 0;
  #isMoving = false;
  #savedGraphs;

  /**
   * @param {Shell} shell
   * @param {boolean} isDifferential
   * @param {{ focus?: number, graphs?: GraphState[] }} saved
   */
  constructor(shell, isDifferential, { focus = 0, graphs = [] }) {
    this.#focus = focus;
    this.#savedGraphs = graphs;
    this.shell = shell;
    this.diff = shell.shared(DiffState);
    this.sides = isDifferential ? [BOTH] : [0, 1];
    this.menu = foldMenu(this.diff.info, this.diff.options.fold, (fold) => {
      this.diff.options = { ...this.diff.options, fold };
      shell.sync();
    });
    this.titles = this.sides.map(() => el("h4"));
    this.graphs = this.sides.map((side) => this.#graph(side));
    for (const graph of this.graphs) {
      graph.viewport.listeners.push(() => this.#follow(graph));
      graph.surface.scrollsWith = this.graphs.map(({ surface }) => surface);
    }
    const panes = this.graphs.map(({ surface }, index) =>
      el("div", "pv-pane", this.titles[index], surface.element),
    );
    const toolbar = el(
      "div",
      "pv-toolbar",
      this.graphs[this.graphs.length - 1].crumbs,
      this.legend,
      this.menu,
    );
    this.element = el("div", "pv-view", toolbar, el("div", "pv-panes", ...panes));
  }

  get tree() {
    return /** @type {Tree} */ (this.#tree);
  }

  async sync() {
    const { shell, diff } = this;
    const tree = await diff.tree();
    this.menu.selectedIndex = Number(!tree.moved);
    if (tree !== this.#tree) this.#show(tree);
    await this.#marks.get([tree.metric, !tree.moved, shell.selectionVersion], async () => {
      const wanted = new Set([...(await diff.marked())].map((node) => tree.moved?.[node] ?? node));
      const marked = outermost({ parent: tree.parent, total: this.#widths }, (node) => wanted.has(node));
      for (const graph of this.graphs) graph.marked = marked;
      if (shell.shouldReveal) this.#zoom(marked.length === 1 ? marked[0] : 0);
    });
    const isMatch = this.#search.update(shell, tree, this.#widths);
    for (const graph of this.graphs) graph.isMatch = isMatch;
    if (isMatch) {
      const sums = tree.total.map((total) => diff.amount(this.#search.sum(total), tree.metric));
      shell.showMatches(this.#search.nodes.length ? sums.join(" → ") : "No match");
    }
    fill(this.legend, ...legend(diff.legend()));
    await Promise.all(this.graphs.map(({ surface }) => surface.drawn()));
  }

  state() {
    return { focus: this.#focus, graphs: this.graphs.map((graph) => graph.state()) };
  }

  /** @param {number} direction */
  nextMatch(direction) {
    this.#search.step(this.#focus, direction, (node) => this.#zoom(node));
  }

  /** @param {number} side */
  #graph(side) {
    const { shell, diff } = this;
    const delta = (/** @type {number} */ node) => this.tree.total[1][node] - this.tree.total[0][node];
    const width = (/** @type {number} */ node) =>
      (side === BOTH ? this.#widths : this.tree.total[side])[node];
    /** @type {import("../canvas/flame/flame-graph.js").FlameStyle} */
    const style = {
      label: (node) => this.tree.labels[this.tree.label[node]],
      figure: (node) =>
        diff.amount(side === BOTH ? delta(node) : width(node), this.tree.metric, side === BOTH),
      colour: () => shell.theme.colours.line,
      parts: (node) => {
        const shows = side === BOTH || (side === 1) === delta(node) > 0;
        return shows
          ? [[Math.abs(delta(node)) / width(node), diff.colour(delta(node), this.tree.verdict[node])]]
          : null;
      },
      tip: (node) => diff.tip(this.tree, node),
      pick: (node) => this.#zoom(node),
      zoomOut: () => this.#zoom(0),
      span: (node) =>
        side === BOTH ? width(node) : Math.max(...this.tree.total.map((total) => total[node])),
      hover: (node) => {
        for (const graph of this.graphs) {
          graph.cursor = node;
          graph.surface.invalidate();
        }
      },
    };
    return new FlameGraph(shell, style, side === BOTH ? "Differential flame graph" : diff.info.labels[side]);
  }

  /** @param {Tree} tree */
  #show(tree) {
    const { parent, own, label, keepsOrder, total, metric } = tree;
    const { diff } = this;
    // Folding keeps the zoom on the frame's group, and unfolding on what holds the group.
    const old = this.#tree;
    if (old && !old.moved && tree.moved) this.#focus = tree.moved[this.#focus];
    if (old?.moved && !tree.moved) {
      const { moved } = old;
      const isSingle = (/** @type {number} */ node) => moved.indexOf(node) === moved.lastIndexOf(node);
      this.#focus = moved.indexOf(pathTo(old.parent, this.#focus).findLast(isSingle) ?? 0);
    }
    this.#tree = tree;
    this.#widths = totals(
      parent,
      own[0].map((before, node) => Math.max(before, own[1][node])),
    );
    /** @type {(one: number, other: number) => number} */
    const compare = (one, other) => {
      const [first, second] = [keepsOrder[label[one]], keepsOrder[label[other]]];
      return second - first || (first ? 0 : this.#widths[other] - this.#widths[one]) || one - other;
    };
    this.#isMoving = true;
    const layouts = this.sides.map((side) =>
      layOut(parent, side === BOTH ? this.#widths : total[side], compare),
    );
    for (const [index, graph] of this.graphs.entries()) {
      graph.show(layouts[index], 0);
      graph.surface.fit(Math.max(...layouts.map(({ rows }) => rows)) * ROW_PX, 160, 340);
      // There is room past the end, so that the smaller side can keep the larger one's scale.
      if (this.graphs.length > 1) graph.viewport.last += Math.max(total[0][0], total[1][0]);
      const texts = [0, 1].map((side) => `${diff.info.labels[side]} ${diff.amount(total[side][0], metric)}`);
      this.titles[index].textContent = texts[this.sides[index]] ?? texts.join(" → ");
    }
    this.#zoom(this.#focus);
    // Native code starts with a long chain of callers that says nothing.
    const trunk = layouts[0].rowStarts.findIndex((first, row) => first > row);
    if (this.#focus === 0 && trunk > LONG_TRUNK) this.graphs[0].surface.scrollTo((trunk - 3) * ROW_PX);
    this.#isMoving = true;
    for (const [index, saved] of this.#savedGraphs.splice(0).entries()) this.graphs[index].restore(saved);
    this.#isMoving = false;
  }

  /** @param {number} node */
  #zoom(node) {
    this.#focus = node;
    this.#isMoving = true;
    for (const graph of this.graphs) graph.zoomTo(node, this.graphs.length === 1);
    this.#isMoving = false;
  }

  /**
   * The other graph takes the same scale, measured from its own frame of the focus.
   * @param {FlameGraph} moved
   */
  #follow(moved) {
    if (this.#isMoving) return;
    this.#isMoving = true;
    const startOf = (/** @type {FlameGraph} */ { layout, focus }) => layout?.start[layout.barOf[focus]] ?? 0;
    for (const graph of this.graphs.filter((other) => other !== moved)) {
      const low = moved.viewport.low - startOf(moved) + startOf(graph);
      graph.viewport.show(low, low + moved.viewport.span);
    }
    this.#isMoving = false;
  }
}

declareTab("diff", "flames", (shell, saved) => new DiffFlames(shell, false, saved));
declareTab("diff", "difference", (shell, saved) => new DiffFlames(shell, true, saved));
