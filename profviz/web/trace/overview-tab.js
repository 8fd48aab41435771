import { BACKWARD, COMMUNICATION, DEVICE, FORWARD, HOST } from "../enum-codes.js";
import { Memo } from "../shell.js";
import { declareTab } from "../tabs.js";
import { legend } from "../ui/controls.js";
import { el, fill, sentenceList, styled } from "../ui/dom.js";
import { listFindings } from "../ui/findings.js";
import { roving } from "../ui/focus.js";
import { counted, formatCount, formatNs, formatShare, unbroken } from "../ui/format.js";
import { historyCard } from "../ui/history.js";
import { ranking } from "../ui/ranked-bars.js";
import { TraceState } from "./state.js";

/** @import { Entry } from "../ui/ranked-bars.js" */
/** @import { Shell } from "../shell.js" */
/** @import { Costliest, Headroom, Overview, Pick, Swatch } from "../data/types.js" */

// A phase or category with less than this share of the step time is left out of the stacked bars.
const MIN_LISTED_SHARE = 0.005;

/** One segment of a stacked bar. @type {(ns: number, background?: string) => HTMLElement} */
const segment = (ns, background = "") => styled(el("i"), { flex: `${ns} 0 0`, background });

class OverviewView {
  /** @type {[string, string][]} */
  keys = [
    ["← → ↑ ↓", "Move between findings, steps or bars"],
    ["Enter", "Select a bar's calls, or open a finding or a step in the timeline"],
  ];
  element = el("div", "pv-view pv-overview");
  findings = el("section", { className: "pv-findings", ariaLabel: "Findings", hidden: true });
  headroom = el("div", { className: "pv-headroom", hidden: true });
  #hasAsked = false;
  /** The name of the table that is drawn. A large trace begins with a preview. */
  #table;
  /** @type {Memo<Overview>} */
  #data = new Memo();
  /** @type {Memo<void>} */
  #drawing = new Memo();

  /** @param {Shell} shell */
  constructor(shell) {
    this.shell = shell;
    this.trace = shell.shared(TraceState);
    this.#table = shell.info.hasPreview ? "preview" : "overview";
  }

  async sync() {
    const { shell } = this;
    const data = await this.#data.get(null, () => shell.table(this.#table));
    await this.#drawing.get([shell.search, shell.theme.isDark, data.headline], () => this.#draw(data));
    if (!this.#hasAsked) shell.attempt(this.#loadRest(), "overview");
    this.#hasAsked = true;
    if (!shell.search) return;
    const names = data.modules.members.map((texts) => texts.join("\n"));
    const lists = [{ ...data.modules, names }, data.python, data.ops, data.kernels];
    const matches = lists.flatMap((list) => (list ? shell.matching(list) : []));
    shell.showMatches(`${matches.filter(Boolean).length} of the top entries`);
  }

  /** @param {Overview} data */
  #draw({ headline, figures, shares, sentences, steps, history, ...lists }) {
    const { modules, python, ops, kernels, fallbacks, notes } = lists;
    const colours = {
      line: this.shell.theme.colours.ink,
      window: this.shell.theme.pick(this.shell.info.phases[BACKWARD].colours),
    };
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
      el("p", "pv-headline", unbroken(headline)),
      figures.length > 0 && this.#figures(figures, steps),
      this.#shares(shares),
      history && historyCard(history, colours, (id) => this.#showInTimeline({ by: "events", ids: [id] })),
      this.findings,
      this.headroom,
      fallbacks.length > 0 && this.#fallbacks(fallbacks, each),
      el(
        "div",
        "pv-cards",
        python && this.#python(python, each),
        this.#modules(modules, each),
        this.#ops(`Ops by their own ${kernels ? "host " : ""}time${each}`, ops, "ops"),
        kernels && this.#ops(`Device work by wall time${each}`, kernels, "kernels"),
      ),
      // Damage in the trace can make the figures wrong, so those notes are always visible.
      notes.some(({ isFault }) => isFault) &&
        el("ul", "pv-sentences", ...remarks.filter((_, at) => notes[at].isFault)),
      sentences.length > 0 &&
        el(
          "details",
          {},
          el("summary", {}, "The summary in words"),
          sentenceList(sentences),
          el("ul", "pv-sentences", ...remarks.filter((_, at) => !notes[at].isFault)),
        ),
    );
  }

  /** Fetch the findings, and a large trace's full overview, after the first paint since they are slow. */
  async #loadRest() {
    if (this.shell.info.hasPreview) {
      this.#data.value = await this.shell.host.get("overview");
      this.#table = "overview";
      this.shell.sync();
    }
    /** @type {{ findings: import("../ui/findings.js").Finding[], headroom: Headroom | null }} */
    const { findings, headroom } = await this.shell.host.get("findings");
    listFindings(this.findings, findings, "Show it in the timeline", (item, figure) =>
      this.#showFinding(item, figure),
    );
    this.headroom.hidden = !headroom;
    if (headroom) fill(this.headroom, this.#waterfall(headroom, findings));
  }

  /**
   * @param {number} item
   * @param {[string, string]} figure
   */
  #showFinding(item, figure) {
    return this.#showInTimeline({ by: "evidence", path: ["findings"], item, figure });
  }

  /**
   * @param {Headroom} headroom
   * @param {import("../ui/findings.js").Finding[]} findings
   */
  #waterfall({ bars, remark }, findings) {
    const colours = { total: "var(--pv-accent)", remedy: "var(--pv-warning)", limit: "var(--pv-muted)" };
    /** @type {Entry[]} */
    const entries = bars.map(({ label, fromNs, ns, role, finding }) => ({
      label,
      name: finding < 0 ? label : findings[finding].what,
      parts: [[ns, colours[role]]],
      ...(role !== "total" && { offset: fromNs }),
      ...(finding >= 0 && {
        onclick: (/** @type {string} */ text) =>
          this.#showFinding(finding, [
            `${unbroken(findings[finding].what)} After the changes above it, its remedy gains`,
            text,
          ]),
      }),
    }));
    const card = ranking("How much is left to gain, one change after another", entries);
    card.append(el("p", "pv-note", unbroken(remark)));
    return card;
  }

  /**
   * A bar's colour. With only one phase, we colour by category.
   * @param {number} phase
   */
  #colour(phase, category = -1) {
    const { info, theme } = this.shell;
    if (info.colourBy !== "category") return theme.pick(info.phases[phase].colours);
    return category < 0 ? theme.colours.muted : theme.pick(info.categories[category].colours);
  }

  /**
   * @param {Overview["figures"]} figures
   * @param {Overview["steps"]} steps
   */
  #figures(figures, steps) {
    const counting = steps.filter(({ aside }) => !aside);
    const longestNs = counting.reduce((most, step) => Math.max(most, step.wallNs), 0);
    // Start-up or a checkpoint may take a hundred steps' time, so such a bar is cut off.
    const topNs = steps.reduce((most, step) => Math.max(most, Math.min(step.wallNs, 2 * longestNs)), 0);
    const columns = steps.map(({ step, wallNs, phaseNs, markId, aside }) => {
      /** @type {[string, string]} */
      const figure = [`Step ${step}${aside && ` (${aside})`}`, formatNs(wallNs)];
      const [title, className] = [figure.join(": "), aside && "pv-aside"];
      const onclick = () => this.#showInTimeline({ by: "events", ids: [markId], figure });
      const phases = phaseNs.map((ns, phase) => segment(ns, this.#colour(phase)));
      const bar = styled(el("span", {}, ...phases), { height: `${100 * Math.min(1, wallNs / topNs)}%` });
      return el("button", { title, ariaLabel: title, className, onclick }, bar);
    });
    const asides = [...new Set(steps.map(({ aside }) => aside))]
      .filter(Boolean)
      .map((why) => `${steps.filter(({ aside }) => aside === why).length} ${why}`);
    const faint = asides.length ? `. Faint: ${asides.join(", ")}` : "";
    const caption = `${counted(counting.length, "step")}, up to ${formatNs(longestNs)}${faint}`;
    return el(
      "div",
      "pv-figures",
      ...figures.map(({ value, label }) =>
        el("div", {}, el("strong", {}, unbroken(value)), el("span", "pv-muted", label)),
      ),
      steps.length > 1 &&
        el(
          "div",
          "pv-steps",
          roving(el("div", "pv-step-columns", ...columns)),
          el("span", "pv-muted", caption),
        ),
    );
  }

  /**
   * Stacked bars of the mean step's wall time by resource, category and phase. Trivial splits are left out.
   * @param {Overview["shares"]} shares
   */
  #shares({ wallNs, resourceNs, phaseNs, categoryNs, rest, remark }) {
    const { info, theme } = this.shell;
    /** @type {(title: string, times: number[], parts: Swatch[]) => HTMLElement[]} */
    const bar = (title, times, parts) => {
      const order = [...times.keys()].filter((part) => times[part] >= MIN_LISTED_SHARE * wallNs);
      // Categories are sorted by time. Phases and resources keep their fixed order.
      if (parts === info.categories) order.sort((one, other) => times[other] - times[one]);
      const restNs = wallNs - times.reduce((sum, ns) => sum + ns, 0);
      const shown = order.map((item) => ({
        item,
        name: parts[item].name,
        ns: times[item],
        colour: theme.pick(parts[item].colours),
      }));
      if (restNs >= 4 * MIN_LISTED_SHARE * wallNs)
        shown.push({ item: parts.length, name: rest, ns: restNs, colour: theme.colours.line });
      const keys = shown.map(({ item, name, ns, colour }) => {
        /** @type {[string, string]} */
        const figure = [`${title} ${name}, ${formatNs(ns)} of wall time:`, formatShare(ns, wallNs)];
        const onclick = () =>
          this.trace.select({ by: "evidence", path: ["shares", title.toLowerCase()], item, figure });
        return /** @type {[string, string, () => void]} */ ([`${name} ${figure[1]}`, colour, onclick]);
      });
      const segments = keys.map(([text, colour, onclick], at) =>
        Object.assign(segment(shown[at].ns, colour), { title: text, onclick }),
      );
      const unlistedNs = wallNs - shown.reduce((sum, { ns }) => sum + ns, 0);
      const strip = el("div", "pv-phases", ...segments, segment(Math.max(0, unlistedNs)));
      return [el("h4", {}, title), el("div", {}, strip, roving(legend(keys)))];
    };
    // Without GPU work or communication, the split by resource says nothing that the phases don't.
    const hasResources = resourceNs[DEVICE] + resourceNs[COMMUNICATION] > 0;
    const bars = [
      ...(hasResources ? bar("Resource", resourceNs, info.resources) : []),
      ...(remark ? [el("span"), el("p", "pv-note", unbroken(remark))] : []),
      ...(categoryNs.some(Boolean) ? bar("Category", categoryNs, info.categories) : []),
      ...(phaseNs.filter((ns) => ns >= MIN_LISTED_SHARE * wallNs).length > 1
        ? bar("Phase", phaseNs, info.phases)
        : []),
    ];
    return (
      wallNs > 0 &&
      bars.length > 0 &&
      el("section", { className: "pv-shares", ariaLabel: "Shares of the wall time" }, ...bars)
    );
  }

  /**
   * @param {Overview["modules"]} modules
   * @param {string} each
   */
  #modules({ onDevice, paths, labels, forwardNs, backwardNs, members, oddRatio, remark }, each) {
    if (paths.length === 0) return null;
    const title = `Modules by their own ${onDevice ? "device " : ""}time${each}`;
    const entries = paths.map((path, row) =>
      this.#entry(
        (oddRatio[row] ? "▲ " : "") + labels[row],
        [path, ...members[row]],
        this.#evidence("modules", row),
        [
          [forwardNs[row], this.#colour(FORWARD)],
          [backwardNs[row], this.#colour(BACKWARD)],
        ],
      ),
    );
    const card = this.#ranking(title, entries);
    if (oddRatio.some(Boolean))
      card.append(el("p", "pv-note", "▲ takes at least twice the time of the others like it."));
    if (remark) card.append(el("p", "pv-note", remark));
    return card;
  }

  /**
   * @param {NonNullable<Overview["python"]>} python
   * @param {string} each
   */
  #python({ names, labels, ns }, each) {
    const colour = this.shell.theme.pick(this.shell.info.resources[HOST].colours);
    const entries = names.map((key, row) =>
      this.#entry(labels[row], [key], this.#evidence("python", row), [[ns[row], colour]]),
    );
    return this.#ranking(`Python by wall time${each}`, entries);
  }

  /**
   * @param {Overview["fallbacks"]} fallbacks
   * @param {string} each
   */
  #fallbacks(fallbacks, each) {
    const colour = this.shell.theme.pick(this.shell.info.costly.colours);
    const entries = fallbacks.map(({ key, module, source, calls, total_ns: totalNs, copy_ns: copyNs }) => {
      const facts = [
        counted(calls, "call"),
        copyNs !== null && `${formatNs(copyNs)} in copies`,
        module,
        source,
      ];
      const text = `${key}: ${facts.filter(Boolean).join(", ")}`;
      return this.#entry(text, [text], { by: "fallback", key }, [[totalNs, colour]]);
    });
    return this.#ranking(`Ops that fell back to the CPU${each}`, entries);
  }

  /**
   * @param {string} title
   * @param {Costliest} table
   * @param {"ops" | "kernels"} card
   */
  #ops(title, { names, labels, phaseNs, category }, card) {
    const entries = names.map((key, row) => {
      /** @type {Entry["parts"]} */
      const parts = phaseNs[row].map((ns, phase) => [ns, this.#colour(phase, category[row])]);
      return this.#entry(labels[row], [key], this.#evidence(card, row), parts);
    });
    return entries.length ? this.#ranking(title, entries) : null;
  }

  /**
   * @param {string} card
   * @param {number} item
   * @returns {Pick}
   */
  #evidence(card, item) {
    return { by: "evidence", path: [this.#table, card], item };
  }

  /**
   * @param {string} label
   * @param {string[]} names Its full name, and any others that a search finds it by.
   * @param {Pick} pick
   * @param {Entry["parts"]} parts
   */
  #entry(label, names, pick, parts) {
    return { label, name: names[0], parts, isFaded: !this.shell.matches(...names, label), pick };
  }

  /**
   * @param {string} title
   * @param {(Entry & { pick: Pick })[]} entries
   */
  #ranking(title, entries) {
    const clickable = entries.map(({ pick, ...entry }) => ({
      ...entry,
      onclick: (/** @type {string} */ text) => this.trace.select({ ...pick, figure: [title, text] }),
    }));
    return ranking(title, clickable);
  }

  /** @param {Pick} pick */
  async #showInTimeline(pick) {
    await this.trace.select(pick);
    if (this.shell.tab === "overview") this.shell.stage.showTab("timeline");
  }
}

declareTab("trace", "overview", (shell) => new OverviewView(shell));
