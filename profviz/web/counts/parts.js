import { el } from "../ui/dom.js";
import { sentenceList } from "../ui/heading.js";
import { CountsFlame } from "./flame-tab.js";
import { FunctionsView } from "./functions-tab.js";

/** @type {import("../explorer.js").Parts} */
export const COUNTS_PARTS = {
  tabs: {
    flame: { title: "Flame", make: (shell) => new CountsFlame(shell) },
    functions: { title: "Functions", make: (shell) => new FunctionsView(shell) },
  },
  footer: ({ info }) => {
    const { sentences } = /** @type {import("./types.js").CountsInfo} */ (/** @type {unknown} */ (info));
    return {
      element: el("section", { className: "pv-details", ariaLabel: "Summary" }, sentenceList(sentences)),
      sync: async () => {},
    };
  },
};
