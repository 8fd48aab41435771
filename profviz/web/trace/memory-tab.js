import { FLAME_KEYS, FlameGraph } from "../canvas/flame/flame-graph.js";
import { layOut, pathTo } from "../canvas/flame/flame-layout.js";
import { FlameSearch } from "../canvas/flame/flame-search.js";
import { MemoryChart } from "../canvas/memory-chart.js";
import { aliveAt } from "../data/memory.js";
import { totals } from "../data/trees.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { dropdown, legend, segmented } from "../ui/controls.js";
import { el, fill, sentenceList } from "../ui/dom.js";
import { listFindings } from "../ui/findings.js";
import { formatBytes, formatCount, formatShare, unbroken } from "../ui/format.js";
import { TraceState } from "./state.js";

/** @import { DeviceMemory } from "../data/memory.js" */
/** @import { GraphState } from "../canvas/flame/flame-graph.js" */
/** @import { Shell } from "../shell.js" */

/** @typedef {{ device: number, by: "role" | "layer", layout: string, instant: number | null }} Options */

class MemoryView {
  /** @type {[string, string][]} */
  keys = [["Click, ← →", "In the chart, pick an instant"], ...FLAME_KEYS];
  headline = el("p", "pv-summary");
  findings = el("section", { className: "pv-findings", ariaLabel: "Findings", hidden: true });
  chartMenus = el("div", "pv-toolbar");
  flameMenus = el("div", "pv-toolbar");
  legend = el("div", "pv-legend");
  caption = el("span", { role: "status" });
  toPeak = el(
    "button",
    { className: "pv-link", onclick: () => this.#change({ instant: null }) },
    "To the peak",
  );
  more = el("details");
  /** @type {Memo<DeviceMemory>} */
  #memory = new Memo();
  /** @type {Memo<void>} */
  #layout = new Memo();
  /** For each node of the flame graph: its bytes, its blocks, and its bytes in each series of the chart. */
  #sums = {
    bytes: new Float64Array(),
    counts: new Float64Array(),
    series: /** @type {Float64Array[]} */ ([]),
  };

  /**
   * @param {Shell} shell
   * @param {Partial<Options> & { graph?: GraphState, zoom?: [number, number] }} saved
   */
  constructor(shell, { graph, zoom, ...options }) {
    this.shell = shell;
    this.trace = shell.shared(TraceState);
    /** @type {Options} */
    this.options = { device: 0, by: "role", layout: "stack", instant: null, ...options };
    this.savedZoom = zoom;
    this.chart = new MemoryChart(shell, (instant) => this.#change({ instant }));
    /** @type {import("../canvas/flame/flame-graph.js").FlameStyle} */
    const style = {
      label: (node) => this.tree.labels[node],
      figure: (node) => formatBytes(this.#sums.bytes[node]),
      colour: () => shell.theme.colours.line,
      // The largest part comes first, as does the largest child.
      parts: (node) =>
        this.#sums.series
          .map(
            (own, at) =>
              /** @type {[number, string]} */ ([
                own[node] / this.#sums.bytes[node],
                shell.theme.pick(this.series[at].colours),
              ]),
          )
          .sort(([one], [other]) => other - one),
      tip: (node) => this.#tip(node),
      pick: (node) => this.#pick(node),
    };
    this.graph = new FlameGraph(shell, style, "What is alive");
    this.graph.saved = graph;
    this.searched = new FlameSearch(this.graph, (node) => this.#pick(node));
    const { chart, chartMenus, flameMenus } = this;
    const pictures = [chartMenus, chart.surface.element, flameMenus, this.graph.surface.element];
    this.element = el("div", "pv-view", this.headline, this.findings, ...pictures, this.more);
  }

  get memory() {
    return /** @type {DeviceMemory} */ (this.#memory.value);
  }

  get tree() {
    return this.memory.trees[this.options.layout] ?? this.memory.trees.stack;
  }

  get series() {
    return this.memory[`${this.options.by}s`];
  }

  state() {
    return { ...this.options, graph: this.graph.state(), zoom: this.chart.viewport.range };
  }

  async sync() {
    const { shell, chart, graph, options } = this;
    const memory = await this.#memory.get(options.device, async () =>
      this.#open(await shell.table("memory", options.device)),
    );
    const instant = Math.min(options.instant ?? memory.peak, memory.level.length - 1);
    Object.assign(chart, { by: options.by, instant });
    await this.#layout.get(options, () => this.#layOut(instant));
    /** @type {[string, string][]} */
    const keys = this.series.map(({ name, colours }) => [name, shell.theme.pick(colours)]);
    legend(keys.filter((_, at) => memory[options.by].includes(at)).reverse(), this.legend);
    if (memory.reserved) this.legend.prepend(el("span", "pv-key", "— reserved"));
    const isPeak = instant === memory.peak;
    this.caption.textContent = unbroken(
      `${formatBytes(memory.level[instant])} at ${isPeak ? "the peak, at " : ""}${chart.when(instant)}`,
    );
    this.toPeak.hidden = isPeak;
    const { tree } = this;
    graph.isMatch = this.searched.update(
      shell,
      { ...tree, label: Int32Array.from(tree.parent.keys()) },
      this.#sums.bytes,
    );
    const found = this.searched.sum(this.#sums.bytes);
    if (shell.search) shell.showMatches(found ? this.#share(found) : "No match");
    await Promise.all([chart.surface.drawn(), graph.surface.drawn()]);
  }

  /** @param {Partial<Options>} options */
  #change(options) {
    Object.assign(this.options, options);
    this.shell.sync();
  }

  /** @param {DeviceMemory} memory */
  #open(memory) {
    const { options, chart } = this;
    chart.show(memory);
    if (this.savedZoom) chart.viewport.show(...this.savedZoom);
    this.savedZoom = undefined;
    fill(this.headline, el("strong", {}, unbroken(memory.headline)));
    listFindings(this.findings, memory.findings, "Show its tensors", (item, figure) =>
      this.shell.attempt(this.#showFinding(memory.findings[item], figure)),
    );
    fill(this.more, el("summary", {}, "More in words"), sentenceList(memory.sentences));
    this.more.hidden = memory.sentences.length === 0;
    /** @type {["role" | "layer", string][]} */
    const stackings = [
      ["role", "By role"],
      ["layer", memory.trees.layer ? "By layer" : "By function"],
    ];
    /** @type {[string, string][]} */
    const layouts = Object.keys(memory.trees).map((name) => [name, `By ${name}`]);
    const devices = [...memory.devices.entries()];
    fill(
      this.chartMenus,
      dropdown(
        "Device",
        devices,
        options.device,
        (device) => this.#change({ device, instant: null }),
        devices.length < 2,
      ),
      segmented("Colours", stackings, options.by, (by) => this.#change({ by })),
      this.legend,
    );
    const layoutMenu = segmented("Flame graph", layouts, options.layout, (layout) =>
      this.#change({ layout }),
    );
    fill(this.flameMenus, layoutMenu, this.caption, this.toPeak, this.graph.crumbs);
    return memory;
  }

  /**
   * Go to the instant at which a finding's blocks take most, and mark their frames.
   * @param {DeviceMemory["findings"][number]} finding
   * @param {[string, string]} figure
   */
  async #showFinding({ ids, place }, figure) {
    if (place) {
      Object.assign(this.options, { device: place.device, instant: place.instant });
      await this.sync();
      const { parent, nodeOf } = this.tree;
      const nodes = Array.from(place.groups, (group) => nodeOf[group]);
      const paths = nodes.map((node) => pathTo(parent, node));
      this.graph.zoomTo(paths[0]?.findLast((node) => paths.every((path) => path.includes(node))) ?? 0);
      this.graph.marked = nodes;
    }
    await this.trace.select({ by: "events", ids: [...ids], figure }, true);
  }

  /** @param {number} instant */
  #layOut(instant) {
    const { memory, graph, tree } = this;
    const [alive, seriesOf] = [aliveAt(memory, instant), memory[this.options.by]];
    /** @type {(ofGroups: Float64Array, series?: number) => Float64Array<ArrayBuffer>} */
    const summed = (ofGroups, series) => {
      const own = new Float64Array(tree.parent.length);
      for (const [group, node] of tree.nodeOf.entries())
        if (series === undefined || seriesOf[group] === series) own[node] += ofGroups[group];
      return totals(tree.parent, own);
    };
    const series = this.series.map((_, at) => summed(alive.bytes, at));
    this.#sums = { bytes: summed(alive.bytes), counts: summed(alive.counts), series };
    graph.show(layOut(tree.parent, this.#sums.bytes), graph.layout?.parent === tree.parent ? graph.focus : 0);
  }

  /**
   * Zoom to a frame, and select the ops that made its blocks.
   * @param {number} node
   */
  #pick(node) {
    const [{ made, freed, group, eventId }, { parent, nodeOf }] = [this.memory.blocks, this.tree];
    const [isInside, { instant }] = [
      Array.from(nodeOf, (end) => pathTo(parent, end).includes(node)),
      this.chart,
    ];
    const ids = eventId.filter(
      (id, block) =>
        node > 0 && id >= 0 && isInside[group[block]] && made[block] <= instant && freed[block] > instant,
    );
    this.graph.zoomTo(node);
    this.graph.marked = node > 0 ? [node] : [];
    /** @type {[string, string]} */
    const figure = ["Alive at that instant", this.graph.style.figure(node)];
    this.trace.select({ by: "events", ids: [...new Set(ids)], figure }, true);
  }

  /** @param {number} bytes */
  #share(bytes) {
    return `${formatBytes(bytes)} · ${formatShare(bytes, this.#sums.bytes[0])}`;
  }

  /**
   * @param {number} node
   * @returns {import("../ui/tooltip.js").Tip}
   */
  #tip(node) {
    const { bytes, counts, series } = this.#sums;
    /** @type {([string, string] | false)[]} */
    const parts = series.map((own, at) => own[node] > 0 && [this.series[at].name, formatBytes(own[node])]);
    return {
      title: this.tree.labels[node],
      name: this.tree.names[node],
      rows: [
        ["Alive", this.#share(bytes[node])],
        counts[node] > 0 && ["Blocks", formatCount(counts[node])],
        ...parts.reverse(),
      ],
    };
  }
}

declareTab("trace", "memory", (shell, saved) => new MemoryView(shell, saved));
