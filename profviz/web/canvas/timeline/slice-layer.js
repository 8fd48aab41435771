/** @import { Slices } from "../../data/types.js" */
/** @import { Viewport } from "../viewport.js" */

/** The timeline's bars. Of a trace too large to hold, `whole` is an outline, and `near` the part that is held. */
export class SliceLayer {
  /** @type {Slices | null} */
  whole = null;
  /** @type {Slices | null} */
  near = null;

  /** @param {Viewport} viewport */
  best({ low, high }) {
    const { near } = this;
    return near && near.window[0] <= low && near.window[1] >= high ? near : this.whole;
  }

  /**
   * Whether bars that were merged would show apart at this zoom.
   * @param {Viewport} viewport
   * @param {number} widthPx
   */
  isCoarse(viewport, widthPx) {
    return (this.best(viewport)?.stepNs ?? 0) > viewport.span / widthPx;
  }
}
