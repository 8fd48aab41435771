import { el } from "../ui/dom.js";
import { counted } from "../ui/format.js";
import { pairs } from "../ui/tooltip.js";
import { ChangesTable } from "./changes.js";
import { DiffFlames } from "./flames.js";
import { DiffState } from "./state.js";
import { DiffTimelines } from "./timelines.js";

const OPEN_SETTINGS = 3;

/** @param {import("../shell.js").Shell} shell */
function heading(shell) {
  const { sentences, settings } = DiffState.of(shell).info;
  const [first, ...rest] = sentences;
  const differences = el(
    "details",
    { open: settings.length <= OPEN_SETTINGS },
    el("summary", {}, `${counted(settings.length, "setting differs", "settings differ")}`),
    pairs(settings.map(([name, before, after]) => [name, `${before} → ${after}`])),
  );
  const summary = el("p", "pv-summary", el("strong", {}, first), ` ${rest.join(" ")}`);
  return {
    element: el("section", "pv-heading", summary, settings.length > 0 && differences),
    sync: async () => {},
  };
}

/** @type {import("../explorer.js").Parts} */
export const DIFF_PARTS = {
  tabs: {
    flames: { title: "Side by side", make: (shell, options) => new DiffFlames(shell, false, options) },
    difference: { title: "Difference", make: (shell, options) => new DiffFlames(shell, true, options) },
    timelines: { title: "Timelines", make: (shell, options) => new DiffTimelines(shell, options) },
  },
  header: heading,
  footer: (shell) => new ChangesTable(shell),
};
