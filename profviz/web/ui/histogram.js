import { el, styled } from "./dom.js";
import { roving } from "./focus.js";
import { counted, formatNs } from "./format.js";

/** @import { Histogram } from "../data/types.js" */

/**
 * The spread of one op's durations, on a logarithmic axis. A click selects a bin's slowest call.
 * @param {Histogram} histogram
 * @param {string} colour
 * @param {(id: number) => void} onPick
 */
export function histogramCard(
  { label, endsNs: [lowNs, highNs], counts, slowestId, medianNs, p95Ns },
  colour,
  onPick,
) {
  const edgeNs = (/** @type {number} */ share) => lowNs * (highNs / lowNs) ** share;
  const most = Math.max(...counts);
  const calls = counts.reduce((sum, count) => sum + count, 0);
  const bins = Array.from(counts, (count, bin) => {
    const title = `${counted(count, "call")} of ${formatNs(edgeNs(bin / counts.length))} to ${formatNs(edgeNs((bin + 1) / counts.length))}`;
    const bar = styled(el("span"), { height: `max(2px, ${(100 * count) / most}%)`, background: colour });
    return count
      ? el("button", { title, ariaLabel: title, onclick: () => onPick(slowestId[bin]) }, bar)
      : el("span");
  });
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => el("span", {}, formatNs(edgeNs(share))));
  const figures = `${counted(calls, "call")}, median ${formatNs(medianNs)}, 95% within ${formatNs(p95Ns)}`;
  return el(
    "section",
    "pv-card",
    el("h4", {}, `Durations of ${label} `, el("span", "pv-muted", figures)),
    roving(el("div", "pv-histogram", ...bins)),
    el("div", "pv-ticks", ...ticks),
  );
}
