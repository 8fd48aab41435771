/** @import { Shell } from "../shell.js" */
/** @import { JobInfo } from "./types.js" */

/** @typedef {{ rank: number, id: number, figure: [string, string], isNew: boolean }} Clicked */

/** The state that a distributed job's tabs share: which ranks and which step the timeline shows. */
export class JobState {
  /** The range that the timeline should show next. @type {[number, number] | null} */
  zoom = null;
  /** The call whose row was clicked, with the row's figure. @type {Clicked | null} */
  clicked = null;

  /**
   * @param {Shell} shell
   * @param {{ ranks?: number[], step?: number }} saved
   */
  constructor(shell, saved) {
    this.shell = shell;
    this.info = /** @type {JobInfo} */ (/** @type {unknown} */ (shell.info));
    this.chosen = { ...this.info.first, ...saved };
  }

  state() {
    return this.chosen;
  }

  /** @param {number} rank */
  toggle(rank) {
    const { ranks } = this.chosen;
    this.chosen.ranks = ranks.includes(rank) ? ranks.filter((one) => one !== rank) : [...ranks, rank];
    this.shell.sync();
  }

  /**
   * Open the timelines of some ranks, unless a report lacks the one that was clicked.
   * @param {number[]} ranks
   * @param {number} step
   * @param {[number, number] | null} [zoom]
   * @param {Clicked | null} [clicked]
   * @returns {string} Why nothing was opened, or an empty string.
   */
  openTimeline(ranks, step, zoom = null, clicked = null) {
    const needed = clicked?.rank ?? ranks[0];
    if (!this.hasTimeline(needed, step)) return this.lacks(needed, step);
    Object.assign(this.chosen, { ranks: [...new Set(ranks)], step });
    Object.assign(this, { zoom, clicked });
    this.shell.stage.showTab("timeline");
    return "";
  }

  /**
   * @param {number} rank
   * @param {number} step
   */
  lacks(rank, step) {
    const { ranks, steps } = this.info.embedded ?? { ranks: [], steps: [] };
    const when = steps[0] < 0 ? "" : ` in steps ${steps.filter((one) => one >= 0).join(", ")}`;
    const held = `This page holds ranks ${ranks.join(", ")}${when}.`;
    const wanted = `rank ${rank}${step < 0 ? "" : ` in step ${step}`}`;
    return `No timeline of ${wanted} here. ${held} Choose others with job.to_html(ranks=, steps=).`;
  }

  /**
   * Whether a rank's timeline is available. A kernel can load any, but a report embeds only some.
   * @param {number} rank
   * @param {number} step
   */
  hasTimeline(rank, step) {
    const { embedded } = this.info;
    return !embedded || (embedded.ranks.includes(rank) && embedded.steps.includes(step));
  }

  /** @param {number} step */
  stepName(step) {
    const stage = this.info.asides.find(([one]) => one === step)?.[1];
    return step < 0 ? "Whole trace" : `Step ${step}${stage ? ` (${stage})` : ""}`;
  }
}
