import { el } from "../ui/dom.js";
import { counted } from "../ui/format.js";
import { pairs } from "../ui/tooltip.js";
import { HeatMap } from "./heat-map.js";
import { JobState } from "./state.js";
import { CollectivesTable, RanksTable } from "./tables.js";
import { RankTimelines } from "./timelines.js";

/** @type {import("../explorer.js").Parts} */
export const JOB_PARTS = {
  tabs: {
    steps: { title: "Steps", make: (shell, options) => new HeatMap(shell, options) },
    timeline: { title: "Timeline", make: (shell, options) => new RankTimelines(shell, options) },
    collectives: { title: "Collectives", make: (shell) => new CollectivesTable(shell) },
  },
  header: (shell) => {
    const { sentences, notes } = JobState.of(shell).info;
    const lines = sentences.map((text) =>
      / is the straggler: it/.test(text) ? el("strong", {}, text) : text,
    );
    const summary = el("p", "pv-summary", ...lines.flatMap((line) => [line, " "]));
    const details = el("details", {}, el("summary", {}, counted(notes.length, "note")), pairs(notes));
    return {
      element: el("section", "pv-heading", summary, notes.length > 0 && details),
      sync: async () => {},
    };
  },
  footer: (shell) => new RanksTable(shell),
};
