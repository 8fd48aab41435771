import { el, fill, inline, pairs } from "../ui/dom.js";

/** @import { RankPane } from "./rank-pane.js" */

const HINT = "Click an event to see its times, module and source.";

/**
 * @param {HTMLElement} element
 * @param {RankPane[]} panes
 * @param {import("./state.js").Clicked | null} clicked
 */
export function showDetails(element, panes, clicked) {
  const pane = panes.find(({ tracks }) => tracks.selected.whole);
  if (!pane) return fill(element, el("p", "pv-muted", HINT));
  const { tracks, data, rank } = pane;
  const id = tracks.selected.whole?.id[0] ?? -1;
  const bar = data.slices.id.indexOf(id);
  const { title, rows } = tracks.tip(data.slices, bar);
  const brief = /** @type {[string, string][]} */ (rows.filter(Boolean));
  const facts = data.facts.flatMap(({ title: term, index, names }) => {
    const text = names[index[data.slices.source[bar]]];
    return text === undefined ? [] : [/** @type {[string, string]} */ ([term, text])];
  });
  fill(
    element,
    el(
      "h4",
      { title: data.slices.names[data.slices.label[bar]] },
      title,
      el("span", "pv-muted", ` on rank ${rank}`),
    ),
    clicked?.rank === rank &&
      clicked.id === id &&
      el("p", "pv-clicked", el("span", "pv-muted", `${clicked.figure[0]} `), el("b", {}, clicked.figure[1])),
    inline(brief, "pv-times"),
    pairs([...facts, ["In Python", `job[${rank}].events.loc[${id}]`]]),
  );
}
