import { NAVIGATION_KEYS } from "../canvas/gestures.js";
import { Viewport } from "../canvas/viewport.js";
import { Memo } from "../shell.js";
import { Ruler } from "../timeline/ruler.js";
import { filterSlices } from "../timeline/slice-filter.js";
import { Colouring } from "../ui/colouring.js";
import { dropdown, legend } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { counted } from "../ui/format.js";
import { RankPane } from "./rank-pane.js";
import { JobState, stepName } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { RankStep } from "./types.js" */

const ALL_PANES_PX = 520;

/** The chosen ranks in one step, one above the other, on one clock. */
export class RankTimelines {
  keys = NAVIGATION_KEYS;
  viewport = new Viewport();
  /** @type {Ruler | null} */
  ruler = null;
  /** @type {Memo<RankPane[]>} */
  #panes = new Memo();
  /** Reading a rank can take seconds, so those on show are kept. @type {Map<string, RankStep>} */
  #answers = new Map();
  /** @type {number | null} */
  #shownStep = null;

  /**
   * @param {Shell} shell
   * @param {{ zoom?: [number, number] }} options
   */
  constructor(shell, { zoom }) {
    this.shell = shell;
    this.job = JobState.of(shell);
    this.job.zoom ??= zoom ?? null;
    this.colouring = new Colouring(shell);
    this.key = el("div", "pv-legend pv-near");
    this.element = el("div", "pv-view");
  }

  state() {
    return { zoom: [this.viewport.low, this.viewport.high].map(Math.round) };
  }

  async sync() {
    const { shell, job } = this;
    const { ranks, step } = job.chosen;
    const panes = await this.#panes.get([ranks, step], () => this.#build(ranks, step));
    if (job.zoom) this.viewport.show(...job.zoom);
    job.zoom = null;
    let matches = 0;
    for (const { tracks, data } of panes) {
      const { names, label } = data.slices;
      const matching = names.map((name) => shell.matches(name));
      tracks.matching.whole = shell.search ? filterSlices(data.slices, (bar) => matching[label[bar]]) : null;
      matches += tracks.matching.whole?.id.length ?? 0;
    }
    if (shell.search) shell.showMatches(counted(matches, "event"));
    const [phases, kinds] = /** @type {const} */ (["phase", "kind"]).map((name) =>
      panes.flatMap(({ data }) => [...new Set(data.slices[name])]),
    );
    this.colouring.update(phases, kinds);
    const parts = /** @type {const} */ (["waiting", "transfer"]);
    fill(this.key, ...legend(parts.map((part) => [part, shell.theme.pick(job.info[part])])));
    this.key.hidden = panes.every(({ strip }) => strip.element.hidden);
    this.ruler?.renew();
    for (const { strip } of panes) strip.invalidate();
    await Promise.all(panes.map(({ tracks }) => tracks.surface.drawn()));
  }

  /**
   * @param {number[]} ranks
   * @param {number} step
   */
  async #build(ranks, step) {
    const { shell, job, viewport } = this;
    /** @type {Map<string, RankStep>} */
    const answers = new Map();
    for (const rank of ranks.filter((one) => job.hasTimeline(one, step))) {
      const key = `${rank} ${step}`;
      answers.set(key, this.#answers.get(key) ?? (await shell.askOther("step", { rank, step })));
    }
    this.#answers = answers;
    viewport.listeners = [];
    /** @type {RankPane[]} */
    const panes = [];
    const parts = ranks.flatMap((rank) => {
      const data = answers.get(`${rank} ${step}`);
      if (!data?.lanes)
        return [el("p", "pv-muted", data ? `Rank ${rank} has no step ${step}.` : this.#lacks(rank))];
      const pane = new RankPane(shell, viewport, this.colouring, rank, data);
      pane.tracks.setLanes(data.lanes, Math.max(170, ALL_PANES_PX / ranks.length));
      pane.tracks.onMeasure = () => {
        for (const { tracks } of panes) tracks.range = pane.tracks.range;
        for (const { tracks } of panes) tracks.surface.invalidate();
        this.ruler?.surface.invalidate();
      };
      panes.push(pane);
      return pane.elements;
    });
    this.ruler = panes.length ? new Ruler(panes[0].tracks) : null;
    const { low, high, first, last } = viewport;
    const ends = panes.flatMap(({ data }) => data.slices.window);
    viewport.reset(Math.min(0, ...ends), Math.max(1, ...ends));
    if (step === this.#shownStep && high - low < last - first) viewport.show(low, high);
    this.#shownStep = step;

    const steps = job.info.stepNumbers.filter(
      (one) => one === step || job.hasTimeline(job.info.first.ranks[0], one),
    );
    const choices = steps.map((one) => /** @type {[number, string]} */ ([one, stepName(one)]));
    const menu = dropdown("Step", choices, step, (chosen) => {
      job.chosen.step = chosen;
      shell.sync();
    });
    fill(
      this.element,
      el("div", "pv-toolbar", menu, this.key, this.colouring.legend),
      this.ruler?.surface.element,
      ...parts,
      ranks.length === 0 && el("p", "pv-empty", "Choose ranks in the table below."),
    );
    return panes;
  }

  /** @param {number} rank */
  #lacks(rank) {
    const { ranks, steps } = this.job.info.embedded;
    const when = steps[0] < 0 ? "" : ` in steps ${steps.join(", ")}`;
    const held = `This page holds ranks ${ranks.join(", ")}${when}.`;
    return `No timeline of rank ${rank} here. ${held} Choose others with job.to_html(ranks=, steps=).`;
  }
}
