import { counted } from "../ui/format.js";
import { heading } from "../ui/heading.js";
import { JobState } from "./state.js";
import { HeatMap } from "./steps-tab.js";
import { CollectivesTable, RanksTable } from "./tables.js";
import { RankTimelines } from "./timeline-tab.js";

/** @type {import("../explorer.js").Parts} */
export const JOB_PARTS = {
  tabs: {
    steps: { title: "Steps", make: (shell, options) => new HeatMap(shell, options) },
    timeline: { title: "Timeline", make: (shell, options) => new RankTimelines(shell, options) },
    collectives: { title: "Collectives", make: (shell) => new CollectivesTable(shell) },
  },
  header: (shell) => {
    const { sentences, notes } = shell.shared(JobState).info;
    return heading(sentences[0], sentences.slice(1), { title: counted(notes.length, "note"), rows: notes });
  },
  footer: (shell) => new RanksTable(shell),
};
