import { el } from "../ui/dom.js";
import { Choices } from "./choices.js";
import { CountsFlame } from "./counts-flame.js";
import { FunctionsView } from "./functions.js";

/** @type {import("../explorer.js").Parts} */
export const COUNTS_PARTS = {
  tabs: {
    flame: { title: "Flame", make: (shell, options) => new CountsFlame(shell, Choices.of(shell, options)) },
    functions: {
      title: "Functions",
      make: (shell, options) => new FunctionsView(shell, Choices.of(shell, options)),
    },
  },
  footer: ({ info }) => {
    const { sentences } = /** @type {import("./types.js").CountsInfo} */ (/** @type {unknown} */ (info));
    const lines = sentences.map((sentence) => el("div", {}, sentence));
    return {
      element: el("section", { className: "pv-details", ariaLabel: "Summary" }, ...lines),
      sync: async () => {},
    };
  },
};
