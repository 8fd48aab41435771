import { dropdown } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";

/** @import { Shell } from "../shell.js" */
/** @import { CountsInfo, Functions } from "./types.js" */

/** What the views of one explorer share: the metric, the library and the chosen function. */
export class Choices {
  /** @type {string | null} */
  library = null;
  /** @type {{ name: string, library: string } | null} */
  chosen = null;

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
    this.info = /** @type {CountsInfo} */ (/** @type {unknown} */ (shell.info));
    /** @type {string} */
    this.metric = shell.options.metric ?? this.info.metrics[0];
  }

  /** One view's menus. Their `sync` takes up what was chosen in the other view. */
  menus() {
    const { metrics, libraries, perIteration } = this.info;
    /** @type {(label: string, name: "metric" | "library", values: (string | null)[]) => HTMLSelectElement} */
    const menu = (label, name, values) => {
      /** @type {[string | null, string][]} */
      const choices = values.map((value) => [value, value ?? "All libraries"]);
      const made = dropdown(label, choices, this[name], (value) => {
        Object.assign(this, { [name]: value });
        this.shell.sync();
      });
      made.hidden = values.filter(Boolean).length < 2;
      return made;
    };
    const [metric, library] = [
      menu("Event", "metric", metrics),
      menu("Library", "library", [null, ...libraries]),
    ];
    const unit = el("span", "pv-muted");
    const sync = () => {
      metric.selectedIndex = metrics.indexOf(this.metric);
      library.selectedIndex = this.library === null ? 0 : libraries.indexOf(this.library) + 1;
      fill(unit, `Counts of ${this.metric}${perIteration ? ", per iteration" : ""}`);
    };
    return { elements: [metric, library, unit], sync };
  }

  /** @param {string} library */
  keeps(library) {
    return this.library === null || this.library === library;
  }

  /**
   * @param {Functions} functions
   * @param {number} index
   */
  isChosen({ names, libraries }, index) {
    return names[index] === this.chosen?.name && libraries[index] === this.chosen?.library;
  }

  /**
   * @param {string} library
   * @param {number} [strength]
   */
  colour(library, strength = 1) {
    const { libraries, colours } = this.info;
    const place = libraries.slice(0, colours.length - 1).indexOf(library);
    return this.shell.theme.pick(colours[place < 0 ? colours.length - 1 : place], strength);
  }
}
