import { counted } from "../ui/format.js";
import { heading } from "../ui/heading.js";
import { ChangesTable } from "./changes.js";
import { DiffFlames } from "./flames-tab.js";
import { DiffState } from "./state.js";
import { DiffTimelines } from "./timelines-tab.js";

const OPEN_SETTINGS = 3;

/** @type {import("../explorer.js").Parts} */
export const DIFF_PARTS = {
  tabs: {
    flames: { title: "Side by side", make: (shell, options) => new DiffFlames(shell, false, options) },
    difference: { title: "Difference", make: (shell, options) => new DiffFlames(shell, true, options) },
    timelines: { title: "Timelines", make: (shell, options) => new DiffTimelines(shell, options) },
  },
  header: (shell) => {
    const { sentences, settings } = shell.shared(DiffState).info;
    return heading(sentences[0], sentences.slice(1), {
      title: counted(settings.length, "setting differs", "settings differ"),
      rows: settings.map(([name, before, after]) => [name, `${before} → ${after}`]),
      open: settings.length <= OPEN_SETTINGS,
    });
  },
  footer: (shell) => new ChangesTable(shell),
};
