import { counted } from "../ui/format.js";
import { heading } from "../ui/heading.js";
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
    const { sentences, notes } = shell.shared(JobState).info;
    // The straggler and its cause come first; then what is true of the whole job.
    const at = Math.max(
      0,
      sentences.findIndex((text) => / is the straggler\b/.test(text)),
    );
    // The notes are listed here, so the sentence that points to them can go.
    const rest = [...sentences.slice(at + 1), ...sentences.slice(0, at)].filter(
      (text) => !text.includes("job.notes"),
    );
    return heading(sentences[at], rest, { title: counted(notes.length, "note"), rows: notes });
  },
  footer: (shell) => new RanksTable(shell),
};
