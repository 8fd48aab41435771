import { dropdown, legend } from "./controls.js";
import { el, fill } from "./dom.js";

/** @import { Shell } from "../shell.js" */

/** Colour by phase or by kind, with its legend and its menu. */
export class Colouring {
  #legend = el("div", "pv-legend");
  /** Changes when the colours do. */
  key = "";
  /** @type {string[]} */
  #solid = [];
  /** @type {string[]} */
  #pale = [];
  #isWrapper;

  /**
   * @param {Shell} shell
   * @param {boolean} [byPhase]
   */
  constructor(shell, byPhase = shell.info.hasPhases) {
    this.shell = shell;
    this.byPhase = byPhase;
    const menu = dropdown(
      "Colour",
      [
        [true, "Phase"],
        [false, "Kind"],
      ],
      this.byPhase,
      (byPhase) => {
        this.byPhase = byPhase;
        this.#mix();
        shell.sync();
      },
    );
    this.element = el("div", "pv-colouring", this.#legend, menu);
    this.#isWrapper = shell.info.kinds.map(({ name }) => /python|annotation/.test(name));
    this.#mix();
  }

  /**
   * Take up the theme, and list the colours that are in use.
   * @param {Iterable<number>} phases
   * @param {Iterable<number>} kinds
   */
  update(phases, kinds) {
    const swatches = this.#mix();
    const used = new Set(this.byPhase ? phases : kinds);
    const entries = swatches.flatMap(({ name }, code) =>
      used.has(code) ? [/** @type {[string, string]} */ ([name.replace("_", " "), this.#solid[code]])] : [],
    );
    fill(this.#legend, ...legend(entries));
  }

  /**
   * By phase, Python frames and annotations are paler, so that the work stands out from what wraps it.
   * @param {number} phase
   * @param {number} kind Negative for a group.
   */
  of(phase, kind) {
    if (this.byPhase) return kind < 0 || this.#isWrapper[kind] ? this.#pale[phase] : this.#solid[phase];
    return kind < 0 ? this.shell.theme.colours.line : this.#solid[kind];
  }

  #mix() {
    const { info, theme } = this.shell;
    const swatches = this.byPhase ? info.phases : info.kinds;
    this.#solid = swatches.map(({ colours }) => theme.pick(colours));
    this.#pale = swatches.map(({ colours }) => theme.pick(colours, 0.55));
    this.key = this.#solid.join();
    return swatches;
  }
}
