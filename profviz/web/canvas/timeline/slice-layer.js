/** @import { Slices } from "../../types.js" */
/** @import { Viewport } from "../viewport.js" */

const OVERVIEW_PIXELS = 2400;

/** The timeline's bars: a coarse picture of everything, and a finer one around the range last looked at. */
export class SliceLayer {
  /** @type {Slices | null} */
  whole = null;
  /** @type {Slices | null} */
  #near = null;
  #key = "";

  /** @param {Viewport} viewport */
  best(viewport) {
    return this.#near && covers(this.#near, viewport) ? this.#near : this.whole;
  }

  clear() {
    [this.whole, this.#near, this.#key] = [null, null, ""];
  }

  /**
   * Whether bars that were merged would show apart at this zoom.
   * @param {Viewport} viewport
   * @param {number} widthPx
   */
  isCoarse(viewport, widthPx) {
    return (this.best(viewport)?.stepNs ?? 0) > (1.5 * viewport.span) / widthPx;
  }

  /**
   * @param {unknown} subject What the layer shows. When that changes, it is fetched anew.
   * @param {Viewport} viewport
   * @param {number} widthPx
   * @param {(window: number[], pixels: number) => Promise<Slices>} fetch
   */
  async update(subject, viewport, widthPx, fetch) {
    const key = JSON.stringify(subject);
    if (key !== this.#key) {
      const whole = await fetch([viewport.first, viewport.last], Math.max(OVERVIEW_PIXELS, widthPx));
      [this.whole, this.#near, this.#key] = [whole, null, key];
    }
    if (this.isCoarse(viewport, widthPx)) {
      this.#near = await fetch(
        [viewport.low - viewport.span / 2, viewport.high + viewport.span / 2],
        2 * widthPx,
      );
    }
  }
}

/**
 * @param {Slices} slices
 * @param {Viewport} viewport
 */
function covers({ window: [low, high] }, viewport) {
  return low <= viewport.low && high >= viewport.high;
}
