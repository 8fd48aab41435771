import { declareTab } from "../tabs.js";
import { legend } from "../ui/controls.js";
import { el, fill, middleEllipsis, styled } from "../ui/dom.js";
import { roving } from "../ui/focus.js";
import { formatBytes, formatCount, formatNs } from "../ui/format.js";
import { ComparisonState } from "./state.js";

/** @import { Shell } from "../shell.js" */

/** The words in a trial's cells that a reader must not overlook. */
const STRESSED = new Set(["faster", "slower", "differs", "failed", "out of memory"]);

/**
 * The Runs tab: each run's step time as a bar stacked by phase, beside its throughput and peak memory. A trial's
 * own times and verdicts come first.
 */
class RunsView {
  /** @type {[string, string][]} */
  keys = [["Click, Enter", "Pick a run. Two open their diff"]];
  element = el("div", "pv-view");

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
    this.comparison = shell.shared(ComparisonState);
  }

  async sync() {
    const { shell, comparison } = this;
    const { labels, shortLabels, runs } = comparison.info;
    const { byPhase, rates, unit, peaks, trial, pairs, isSameWork } =
      /** @type {import("./types.js").RunsInfo} */ (runs);
    const { picked } = comparison.options;
    const colours = shell.info.phases.map((phase) => shell.theme.pick(phase.colours));
    const walls = labels.map((_, run) => byPhase.reduce((sum, times) => sum + times[run], 0));
    /** @type {[title: string, values: number[], format: (value: number) => string, better: number][]} */
    const figures = [
      ["A step", trial ? [] : walls, formatNs, -1],
      [`${unit} a second`, [...rates], (rate) => formatCount(rate >= 100 ? Math.round(rate) : rate), 1],
      ["Peak memory", [...peaks], formatBytes, -1],
    ];
    const known = figures.filter(([, values]) => values.some(Number.isFinite));
    const variants =
      trial?.rows ?? labels.map((label, side) => ({ label, side, ns: walls[side], cells: [], error: "" }));
    const longestNs = Math.max(...variants.map(({ ns }) => ns));
    const rows = variants.map(({ label, side: run, ns, cells: texts, error }) => {
      const lead = [
        el("span", { title: label }, middleEllipsis(shortLabels[run] ?? label)),
        ...texts.map((text) => el(STRESSED.has(text) ? "strong" : "span", "pv-number", text)),
      ];
      if (error)
        return el("div", {}, ...lead, el("span", { className: "pv-muted pv-failure", title: error }, error));
      const cells = known.map(([, values, format, better]) => {
        const isBest =
          (isSameWork || values !== walls) &&
          values.every((other) => !(better * other > better * values[run]));
        const isKnown = Number.isFinite(values[run]);
        return el(isBest && isKnown ? "strong" : "span", "pv-number", isKnown ? format(values[run]) : "–");
      });
      const parts = byPhase.map((times, phase) =>
        styled(el("i", { title: `${shell.info.phases[phase].name}: ${formatNs(times[run])}` }), {
          width: `${(100 * (times[run] / walls[run]) * ns) / longestNs}%`,
          background: colours[phase],
        }),
      );
      const isHeld =
        !pairs ||
        picked.length === 0 ||
        picked.includes(run) ||
        pairs.some((pair) => pair.includes(run) && pair.includes(picked[0]));
      const properties = isHeld
        ? { ariaPressed: String(picked.includes(run)), onclick: () => comparison.pick(run) }
        : {
            ariaDisabled: "true",
            className: "pv-faded",
            title: "This report has each run's diff with the first run and the next.",
          };
      return el("button", properties, ...lead, ...cells, el("span", "pv-bar", ...parts));
    });
    const titles = [...(trial?.columns ?? []), ...known.map(([title]) => title)].map((title) =>
      el("span", "pv-number", title[0].toUpperCase() + title.slice(1)),
    );
    const list = roving(
      el(
        "div",
        "pv-runs",
        el(
          "div",
          "pv-muted",
          el("span"),
          ...titles,
          el("span", {}, trial ? "Unprofiled, split as recorded" : ""),
        ),
        ...rows,
      ),
    );
    list.style.setProperty("--pv-figures", String(titles.length));
    /** @type {[string, string][]} */
    const entries = shell.info.phases.map(({ name }, phase) => [name, colours[phase]]);
    const hint = ["Click two runs for their diff.", "Click another run.", "Their diff is below."][
      picked.length
    ];
    const shown = legend(entries.filter((_, phase) => byPhase[phase].some(Boolean)));
    fill(this.element, el("div", "pv-toolbar", el("span", "pv-muted", hint), shown), list);
  }
}

declareTab("comparison", "runs", (shell) => new RunsView(shell));
