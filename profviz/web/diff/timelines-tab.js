import { TRACK_KEYS } from "../canvas/timeline/track-keys.js";
import { TrackStack } from "../canvas/timeline/track-stack.js";
import { Memo } from "../shell.js";
import { dropdown } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { formatCount, formatNs } from "../ui/format.js";
import { DiffState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { DiffStep } from "./types.js" */

/** One step of each side, one above the other, on one time axis. */
export class DiffTimelines {
  keys = TRACK_KEYS;
  /** @type {Memo<DiffStep[]>} */
  #data = new Memo();

  /**
   * @param {Shell} shell
   * @param {{ steps?: number[], zoom?: [number, number] }} options
   */
  constructor(shell, { steps, zoom }) {
    this.firstZoom = zoom;
    this.shell = shell;
    this.diff = shell.shared(DiffState);
    const { labels, offeredSteps } = this.diff.info;
    this.steps = steps ?? offeredSteps.map(([typical]) => typical);
    this.stack = new TrackStack(shell);
    this.tracks = labels.map((label) => this.stack.add(`Timeline of ${label}`));
    this.lengths = [0, 1].map(() => el("span", "pv-muted"));
    const parts = this.tracks.flatMap((tracks, side) => {
      /** @type {[number, string][]} */
      const choices = offeredSteps[side]
        .toSorted((one, other) => one - other)
        .map((step) => [step, `Step ${step}`]);
      const menu = dropdown(`Step of ${labels[side]}`, choices, this.steps[side], (step) => {
        this.steps = this.steps.with(side, step);
        shell.sync();
      });
      const title = [el("h4", {}, labels[side]), this.steps[side] >= 0 && menu, this.lengths[side]];
      return [
        el("div", "pv-toolbar", ...title, side === 0 && this.stack.colouring.element),
        tracks.surface.element,
      ];
    });
    this.element = el("div", "pv-view", this.stack.addRuler(this.tracks[1]), ...parts);
  }

  state() {
    return { steps: this.steps, zoom: this.stack.zoom };
  }

  async sync() {
    const { shell, steps } = this;
    const data = await this.#data.get(steps, async () => {
      /** @type {DiffStep[]} */
      const sides = await Promise.all(steps.map((step, side) => shell.askOther("step", { side, step })));
      for (const [side, { lanes, slices, durNs }] of sides.entries()) {
        this.tracks[side].setLanes(lanes, 260);
        this.tracks[side].all.whole = slices;
        this.lengths[side].textContent = formatNs(durNs);
      }
      this.stack.select(this.tracks[0], null);
      this.stack.viewport.reset(0, Math.max(...sides.map(({ slices }) => slices.window[1])));
      if (this.firstZoom) this.stack.viewport.show(...this.firstZoom);
      this.firstZoom = undefined;
      return sides;
    });
    const marked = new Set(this.diff.marked);
    const { parent, label, keepsOrder } = await this.diff.tree();
    // A marked frame stands for the calls in it, but not for the modules in it.
    for (const [node, above] of parent.entries())
      if (marked.has(above) && !keepsOrder[label[node]]) marked.add(node);
    const isMarked = (/** @type {number} */ side, /** @type {number} */ bar) =>
      marked.has(data[side].node[bar]);
    const counts = this.stack.highlight(marked.size ? isMarked : null);
    if (shell.search) shell.showMatches(`${counts.map(formatCount).join(" → ")} events`);
    await this.stack.draw();
  }
}
