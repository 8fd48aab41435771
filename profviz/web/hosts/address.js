// The address's fragment keeps the tab, the zoom, the search and the selection, so a view can be pointed at.

/** @import { Explorer } from "../explorer.js" */
/** @import { Pick } from "../types.js" */
/** @import { EmbeddedSource } from "../data/embedded-source.js" */

const REST_MS = 250;

/** @returns {{ options: Record<string, any>, picks: Pick[] }} */
export function readPlace() {
  try {
    const { picks = [], ...options } = Object.fromEntries(
      [...new URLSearchParams(location.hash.slice(1))].map(([key, text]) => [
        key,
        key === "tab" || key === "search" ? text : JSON.parse(text),
      ]),
    );
    return { options, picks };
  } catch {
    // A link that was cut short still opens the report.
    return { options: {}, picks: [] };
  }
}

/**
 * @param {Explorer} explorer
 * @param {EmbeddedSource} source
 */
export function keepPlace(explorer, source) {
  let timer = 0;
  const write = () => {
    const { tab, search, view, shell } = explorer;
    const place = new URLSearchParams({ tab });
    if (search.value) place.set("search", search.value);
    const states = { [tab]: view?.state?.(), table: shell.options.table, picks: source.picks };
    for (const [key, state] of Object.entries(states)) {
      if (state && Object.keys(state).length) place.set(key, JSON.stringify(state));
    }
    history.replaceState(null, "", `#${place}`);
  };
  const writeAtRest = () => {
    clearTimeout(timer);
    timer = setTimeout(write, REST_MS);
  };
  for (const type of ["pointerup", "keydown", "wheel", "input", "change"]) {
    explorer.root.addEventListener(type, writeAtRest, { capture: true, passive: true });
  }
  // `replaceState` doesn't fire this, so it is a pasted address.
  addEventListener("hashchange", () => location.reload());
}
