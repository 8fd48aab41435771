import { TRACK_KEYS } from "../canvas/timeline/track-keys.js";
import { TrackStack } from "../canvas/timeline/track-stack.js";
import { gather, rowsWhere } from "../data/rows.js";
import { barsOfStep } from "../data/timeline-bars.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { dropdown, legend } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { counted } from "../ui/format.js";
import { showDetails } from "./details.js";
import { RankPane } from "./rank-pane.js";
import { JobState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { RankBars, RankStep } from "./types.js" */
/** @import { StackState } from "../canvas/timeline/track-stack.js" */

const ALL_PANES_PX = 660;

/** A job's Timeline tab: one step of each chosen rank, stacked on a common clock. */
class RankTimelines {
  keys = TRACK_KEYS;
  /** @type {Memo<RankPane[]>} */
  #panes = new Memo();
  /** @type {number | null} */
  #shownStep = null;
  /** @type {RankPane[]} */
  #shown = [];

  /**
   * @param {Shell} shell
   * @param {Partial<StackState>} saved
   */
  constructor(shell, saved) {
    this.shell = shell;
    this.job = shell.shared(JobState);
    this.stack = this.searched = new TrackStack(shell, saved);
    this.key = el("div", "pv-legend pv-near");
    this.details = el("section", { className: "pv-details", ariaLabel: "Selection" });
    this.stack.onSelect = () => showDetails(this.details, this.#shown, this.job.clicked);
    this.element = el("div", "pv-view");
  }

  state() {
    return this.stack.state();
  }

  async sync() {
    const { shell, job } = this;
    const { ranks, step } = job.chosen;
    const panes = await this.#panes.get([ranks, step], () => this.#build(ranks, step));
    if (job.zoom) this.stack.viewport.show(...job.zoom);
    job.zoom = null;
    const pane = panes.find(({ rank }) => rank === job.clicked?.rank);
    if (pane && job.clicked?.isNew) {
      job.clicked.isNew = false;
      this.stack.select(pane.tracks, job.clicked.id);
      pane.tracks.revealSelection(false);
    }
    const matches = this.stack.highlight().reduce((sum, count) => sum + count, 0);
    if (shell.search) shell.showMatches(counted(matches, "event"));
    /** @type {[string, string][]} */
    const keys = [
      ["waiting", shell.theme.pick(job.info.waiting)],
      ["transfer", shell.theme.pick(job.info.transfer)],
    ];
    if (panes.some(({ data }) => data.calls.wait.some(Number.isNaN)))
      keys.push(["not matched", shell.theme.colours.line]);
    legend(keys, this.key);
    this.key.hidden = panes.every(({ strip }) => strip.element.hidden);
    for (const { strip } of panes) strip.invalidate();
    await this.stack.draw();
  }

  /**
   * @param {number[]} ranks
   * @param {number} step
   */
  async #build(ranks, step) {
    const { shell, job, stack } = this;
    /** @type {Map<number, RankStep | null>} */
    const found = new Map();
    for (const rank of ranks.filter((one) => job.hasTimeline(one, step)))
      found.set(rank, rankStep(await shell.table("steps", rank, job.info.holdsAllSteps ? null : step), step));
    stack.clear();
    /** @type {RankPane[]} */
    const panes = [];
    const parts = ranks.flatMap((rank) => {
      const data = found.get(rank);
      if (!data)
        return [
          el("p", "pv-muted", found.has(rank) ? `Rank ${rank} has no step ${step}.` : job.lacks(rank, step)),
        ];
      const pane = new RankPane(stack.add(`Timeline of rank ${rank}`), rank, data);
      // The collectives are on the last streams, so a pane grows rather than hide them.
      pane.tracks.setLanes(data.lanes, Math.max(220, ALL_PANES_PX / ranks.length), ALL_PANES_PX);
      panes.push(pane);
      return pane.elements;
    });
    const ends = panes.flatMap(({ data }) => data.slices.window);
    stack.viewport.reset(Math.min(0, ...ends), Math.max(1, ...ends), step === this.#shownStep);
    this.#shownStep = step;
    this.#shown = panes;
    stack.restore();
    stack.onSelect();

    const steps = [...job.info.stepNumbers, ...(job.info.offersWhole ? [-1] : [])].filter(
      (one) => one === step || job.hasTimeline(job.info.first.ranks[0], one),
    );
    const choices = steps.map((one) => /** @type {[number, string]} */ ([one, job.stepName(one)]));
    const menu = dropdown("Step", choices, step, (chosen) => {
      job.chosen.step = chosen;
      shell.sync();
    });
    fill(
      this.element,
      el("div", "pv-toolbar", menu, this.key, stack.colouring.element),
      panes.length > 0 && stack.addRuler(panes[0].tracks),
      ...parts,
      panes.length > 0 && this.details,
      ranks.length === 0 && el("p", "pv-empty", "Choose ranks in the table below."),
    );
    return panes;
  }
}

/**
 * @param {RankBars} table
 * @param {number} step
 * @returns {RankStep | null} Null if the rank lacks the step.
 */
function rankStep(table, step) {
  const [found, { calls }] = [barsOfStep(table, step), table];
  const own = rowsWhere(calls.step.length, (call) => step < 0 || calls.step[call] === step);
  const [dur, wait, netWait, waitedFor] = [calls.dur, calls.wait, calls.netWait, calls.waitedFor].map(
    (column) => gather(column, own),
  );
  const start = Float64Array.from(own, (call) => calls.start[call] - (step < 0 ? 0 : calls.origin[call]));
  const names = Array.from(own, (call) => calls.names[call]);
  return found && { ...found, facts: table.facts, calls: { names, start, dur, wait, netWait, waitedFor } };
}

declareTab("job", "timeline", (shell, saved) => new RankTimelines(shell, saved));
