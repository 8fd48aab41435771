import { BACKWARD, COMMUNICATION, DEVICE, FORWARD } from "../codes.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { legend } from "../ui/controls.js";
import { el, fill, styled } from "../ui/dom.js";
import { roving } from "../ui/focus.js";
import { counted, formatCount, formatNs, formatShare, unbroken } from "../ui/format.js";
import { sentenceList } from "../ui/heading.js";
import { ranking } from "../ui/ranking.js";
import { TraceState } from "./state.js";

/** @import { Shell } from "../shell.js" */
/** @import { Costliest, Overview, Pick, Swatch } from "../data/types.js" */

/** The Overview tab. */
class OverviewView {
  /** @type {[string, string][]} */
  keys = [
    ["← → ↑ ↓", "Move between findings, steps or bars"],
    ["Enter", "Select a bar's calls, or open a finding or a step in the timeline"],
  ];
  element = el("div", "pv-view pv-overview");
  findings = el("section", { className: "pv-findings", ariaLabel: "Findings", hidden: true });
  #hasAsked = false;
  /** @type {Memo<Overview>} */
  #data = new Memo();
  /** @type {Memo<void>} */
  #drawing = new Memo();

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
    this.trace = shell.shared(TraceState);
  }

  async sync() {
    const { shell } = this;
    const data = await this.#data.get(null, () =>
      shell.table(shell.info.hasPreview ? "preview" : "overview"),
    );
    await this.#drawing.get([shell.search, shell.theme.isDark, data.sentences], () => this.#draw(data));
    if (!this.#hasAsked) shell.attempt(this.#loadRest(), "overview");
    this.#hasAsked = true;
    if (!shell.search) return;
    const lists = [{ ...data.modules, names: data.modules.paths }, data.ops, data.kernels];
    const matches = lists.flatMap((list) => (list ? shell.matching(list) : []));
    shell.showMatches(`${matches.filter(Boolean).length} of the top entries`);
  }

  /** @param {Overview} data */
  #draw({ sentences, steps, modules, ops, kernels, fallbacks, notes }) {
    const each = steps.length ? ", per step" : "";
    const remarks = notes.map(({ count, message, isFault }) =>
      el(
        "li",
        isFault ? "pv-alarm" : "",
        message,
        count > 1 && el("span", "pv-muted", ` (${formatCount(count)})`),
      ),
    );
    fill(
      this.element,
      this.findings,
      steps.length > 0 && this.#steps(steps),
      sentenceList(sentences),
      fallbacks.length > 0 && this.#fallbacks(fallbacks, each),
      el(
        "div",
        "pv-cards",
        this.#modules(modules, each),
        this.#ops(`Ops by self time${each}`, ops, false),
        kernels && this.#ops(`Device work by wall time${each}`, kernels, true),
      ),
      remarks.length > 0 && el("section", "pv-card", el("h4", {}, "Notes"), el("ul", {}, ...remarks)),
    );
  }

  /** What takes long to work out comes after the first picture. */
  async #loadRest() {
    if (this.shell.info.hasPreview) {
      this.#data.value = await this.shell.host.get("overview");
      this.shell.sync();
    }
    /** @type {{ findings: { what: string, remedy: string, ids: Int32Array }[] }} */
    const { findings } = await this.shell.host.get("findings");
    const buttons = findings.map(({ what, remedy, ids }) => {
      const onclick = () => this.#open({ by: "events", ids: [...ids] }, "timeline");
      return el(
        "button",
        { onclick, title: "Show it in the timeline" },
        unbroken(what),
        " ",
        el("span", "pv-muted", unbroken(remedy)),
      );
    });
    fill(this.findings, ...buttons);
    roving(this.findings);
    this.findings.hidden = buttons.length === 0;
  }

  /** @param {number} phase */
  #colour(phase) {
    return this.shell.theme.pick(this.shell.info.phases[phase].colours);
  }

  /** @param {Overview["steps"]} steps */
  #steps(steps) {
    const { shell } = this;
    const wallNs = steps.reduce((sum, step) => sum + step.wallNs, 0) / steps.length;
    /** @param {number[]} times @param {Swatch[]} parts */
    const stack = (times, parts) =>
      times.map((ns, part) =>
        styled(el("i"), { flex: `${ns} 0 0`, background: shell.theme.pick(parts[part].colours) }),
      );
    /** The mean step as a bar and its legend. @param {"phaseNs" | "resourceNs"} field @param {Swatch[]} parts */
    const divided = (field, parts) => {
      const meanNs = parts.map(
        (_, part) => steps.reduce((sum, step) => sum + step[field][part], 0) / steps.length,
      );
      const keys = meanNs.flatMap((ns, part) => {
        const text = `${parts[part].name} ${formatNs(ns)} (${formatShare(ns, wallNs)})`;
        return ns > 0 ? legend([[text, shell.theme.pick(parts[part].colours)]]) : [];
      });
      return [el("div", "pv-phases", ...stack(meanNs, parts)), el("div", "pv-legend", ...keys)];
    };
    const { phases, resources } = shell.info;
    // On a CPU the resources say nothing that the phases don't, unless ranks wait for each other.
    const hasResources = steps.some(({ resourceNs }) => resourceNs[DEVICE] + resourceNs[COMMUNICATION] > 0);
    const longestNs = steps.reduce((most, step) => Math.max(most, step.wallNs), 0);
    const columns = steps.map((step) => {
      const title = `Step ${step.step}: ${formatNs(step.wallNs)}`;
      const onclick = () => this.#open({ by: "events", ids: [step.markId] }, "timeline");
      const height = `${(100 * step.wallNs) / longestNs}%`;
      const bar = styled(el("span", {}, ...stack(step.phaseNs, phases)), { height });
      return el("button", { title, ariaLabel: title, onclick }, bar);
    });
    return el(
      "div",
      "pv-steps",
      el(
        "section",
        "pv-card",
        el("h4", {}, `Where ${steps.length > 1 ? "the mean" : "the"} step's ${formatNs(wallNs)} go`),
        ...(hasResources ? divided("resourceNs", resources) : []),
        ...divided("phaseNs", phases),
      ),
      steps.length > 1 &&
        el(
          "section",
          "pv-card",
          el(
            "h4",
            {},
            counted(steps.length, "step"),
            el("span", "pv-muted", ` up to ${formatNs(longestNs)}`),
          ),
          roving(el("div", "pv-step-columns", ...columns)),
        ),
    );
  }

  /**
   * @param {Overview["modules"]} modules
   * @param {string} each
   */
  #modules({ onDevice, paths, labels, forwardNs, backwardNs, members, oddRatio }, each) {
    if (paths.length === 0) return null;
    const entries = paths.map((path, row) => ({
      ...this.#entry((oddRatio[row] ? "▲ " : "") + labels[row], path, { by: "module", paths: members[row] }),
      parts: /** @type {[number, string][]} */ ([
        [forwardNs[row], this.#colour(FORWARD)],
        [backwardNs[row], this.#colour(BACKWARD)],
      ]),
    }));
    const card = ranking(`Modules by their own ${onDevice ? "device " : ""}time${each}`, entries);
    if (oddRatio.some(Boolean))
      card.append(el("p", "pv-note", "▲ takes at least twice the time of the others like it."));
    return card;
  }

  /**
   * @param {Overview["fallbacks"]} fallbacks
   * @param {string} each
   */
  #fallbacks(fallbacks, each) {
    const entries = fallbacks.map(({ key, module, source, calls, total_ns: totalNs, copy_ns: copyNs }) => {
      const facts = [
        counted(calls, "call"),
        copyNs !== null && `${formatNs(copyNs)} in copies`,
        module,
        source,
      ];
      const text = `${key}: ${facts.filter(Boolean).join(", ")}`;
      return {
        ...this.#entry(text, text, { by: "fallback", key }),
        parts: /** @type {[number, string][]} */ ([
          [totalNs, this.shell.theme.pick(this.shell.info.costly.colours)],
        ]),
      };
    });
    return ranking(`Ops that fell back to the CPU${each}`, entries);
  }

  /**
   * @param {string} title
   * @param {Costliest} table
   * @param {boolean} device
   */
  #ops(title, { names, labels, phaseNs }, device) {
    const entries = names.map((key, row) => ({
      ...this.#entry(labels[row], key, { by: "op", key, device }),
      parts: phaseNs[row].map((ns, phase) => /** @type {[number, string]} */ ([ns, this.#colour(phase)])),
    }));
    return entries.length ? ranking(title, entries) : null;
  }

  /**
   * @param {string} label
   * @param {string} name
   * @param {Pick} pick
   */
  #entry(label, name, pick) {
    return { label, name, isFaded: !this.shell.matches(name, label), onclick: () => this.trace.select(pick) };
  }

  /**
   * @param {Pick} pick
   * @param {string} tab
   */
  async #open(pick, tab) {
    await this.trace.select(pick);
    if (this.shell.tab === "overview") this.shell.stage.showTab(tab);
  }
}

declareTab("trace", "overview", (shell) => new OverviewView(shell));
