import { counted } from "../ui/format.js";
import { heading } from "../ui/heading.js";
import { ChangesTable } from "./changes.js";
import { DiffState } from "./state.js";

const OPEN_SETTINGS = 3;

/** @type {import("../explorer.js").Surround} */
export const DIFF_SURROUND = {
  header: (shell) => {
    const { sentences, settings } = shell.shared(DiffState).info;
    return heading(sentences[0], sentences.slice(1), {
      title: counted(settings.length, "setting differs", "settings differ"),
      rows: settings.map(([name, before, after]) => [name, `${before} → ${after}`]),
      open: settings.length <= OPEN_SETTINGS,
    });
  },
  footer: (shell, saved) => new ChangesTable(shell, saved),
};
