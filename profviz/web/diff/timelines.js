import { NAVIGATION_KEYS } from "../canvas/gestures.js";
import { Viewport } from "../canvas/viewport.js";
import { Memo } from "../shell.js";
import { Ruler } from "../timeline/ruler.js";
import { filterSlices } from "../timeline/slice-filter.js";
import { Tracks } from "../timeline/tracks.js";
import { Colouring } from "../ui/colouring.js";
import { dropdown } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { formatCount, formatNs } from "../ui/format.js";
import { DiffState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { DiffStep } from "./types.js" */

/** One step of each side, one above the other, on one time axis. */
export class DiffTimelines {
  keys = NAVIGATION_KEYS;
  viewport = new Viewport();
  /** @type {Memo<DiffStep[]>} */
  #data = new Memo();

  /**
   * @param {Shell} shell
   * @param {{ steps?: number[], zoom?: [number, number] }} options
   */
  constructor(shell, { steps, zoom }) {
    this.firstZoom = zoom;
    this.shell = shell;
    this.diff = DiffState.of(shell);
    const { labels, offeredSteps } = this.diff.info;
    this.steps = steps ?? offeredSteps.map(([typical]) => typical);
    this.colouring = new Colouring(shell);
    this.tracks = [0, 1].map(() => new Tracks(shell, this.viewport, this.colouring, []));
    this.ruler = new Ruler(this.tracks[1]);
    this.lengths = [0, 1].map(() => el("span", "pv-muted"));
    const parts = this.tracks.flatMap((tracks, side) => {
      tracks.onMeasure = () => {
        for (const other of this.tracks) other.range = tracks.range;
        for (const { surface } of [...this.tracks, this.ruler]) surface.invalidate();
      };
      /** @type {[number, string][]} */
      const choices = offeredSteps[side]
        .toSorted((one, other) => one - other)
        .map((step) => [step, `Step ${step}`]);
      const menu = dropdown(`Step of ${labels[side]}`, choices, this.steps[side], (step) => {
        this.steps = this.steps.with(side, step);
        shell.sync();
      });
      const title = [el("h4", {}, labels[side]), this.steps[side] >= 0 && menu, this.lengths[side]];
      return [el("div", "pv-toolbar", ...title, side === 0 && this.colouring.legend), tracks.surface.element];
    });
    this.element = el("div", "pv-view", this.ruler.surface.element, ...parts);
  }

  state() {
    return { steps: this.steps, zoom: [this.viewport.low, this.viewport.high].map(Math.round) };
  }

  async sync() {
    const { shell, steps } = this;
    const data = await this.#data.get(steps, async () => {
      /** @type {DiffStep[]} */
      const sides = await Promise.all(steps.map((step, side) => shell.askOther("step", { side, step })));
      for (const [side, { lanes, slices, durNs }] of sides.entries()) {
        this.tracks[side].setLanes(lanes, 230);
        this.tracks[side].all.whole = slices;
        this.lengths[side].textContent = formatNs(durNs);
      }
      this.viewport.reset(0, Math.max(...sides.map(({ slices }) => slices.window[1])));
      if (this.firstZoom) this.viewport.show(...this.firstZoom);
      this.firstZoom = undefined;
      return sides;
    });
    const marked = new Set(this.diff.marked);
    const { parent, label, keepsOrder } = await this.diff.tree();
    // A marked frame stands for the calls in it, but not for the modules in it.
    for (const [node, above] of parent.entries())
      if (marked.has(above) && !keepsOrder[label[node]]) marked.add(node);
    for (const [side, { slices, node }] of data.entries()) {
      const matching = slices.names.map((name) => shell.matches(name));
      const test = (/** @type {number} */ bar) =>
        matching[slices.label[bar]] && (!marked.size || marked.has(node[bar]));
      this.tracks[side].matching.whole = shell.search || marked.size ? filterSlices(slices, test) : null;
    }
    if (shell.search) {
      shell.showMatches(
        `${this.tracks.map(({ matching }) => formatCount(matching.whole?.id.length ?? 0)).join(" → ")} events`,
      );
    }
    const codes = (/** @type {"phase" | "kind"} */ name) =>
      data.flatMap(({ slices }) => [...new Set(slices[name])]);
    this.colouring.update(codes("phase"), codes("kind"));
    this.ruler.renew();
    await Promise.all(this.tracks.map(({ surface }) => surface.drawn()));
  }
}
