// The host of a report or an exported notebook: it brings each embedded fragment to life.

import { EmbeddedSource } from "../data/embedded-source.js";
import { inflate, unpack } from "../data/unpack.js";
import { Explorer } from "../explorer.js";
import { PARTS } from "../parts.js";
import { downloadCsv } from "../ui/csv.js";
import { el } from "../ui/dom.js";
import { keepPlace, readPlace } from "./address.js";

const isReport = "profvizKeepsPlace" in document.body.dataset;

/** @param {string} text */
async function view(text) {
  const data = await unpack(text);
  const source = new EmbeddedSource(data);
  const { options, picks } = isReport ? readPlace() : { options: {}, picks: [] };
  for (const pick of picks) await source.ask("select", pick).catch(() => {});
  const config = { ...data.config, options: { ...data.config.options, ...options } };
  const explorer = new Explorer(source, config, PARTS[config.kind], new AbortController().signal);
  if (isReport) keepPlace(explorer, source);
  return explorer.root;
}

/** @param {string} text */
async function downloads(text) {
  /** @type {{ tables: { name: string, rows: import("../ui/csv.js").Cell[][] }[] }} */
  const { tables } = await unpack(text);
  const buttons = tables.map(({ name, rows }) =>
    el("button", { onclick: () => downloadCsv(name, rows) }, name),
  );
  return el("div", "pv-downloads", "Download as CSV:", ...buttons);
}

/** @param {string} text */
async function loadPlotly(text) {
  const src = URL.createObjectURL(new Blob([await inflate(text).blob()], { type: "text/javascript" }));
  await new Promise((onload) => document.head.append(el("script", { src, onload })));
  return /** @type {any} */ (window).Plotly;
}

/**
 * @param {any} plotly
 * @param {Element} script
 */
async function drawFigure(plotly, script) {
  const { data, layout = {} } = await inflate(script.textContent ?? "").json();
  const holder = el("div", "pv-figure");
  script.replaceWith(holder);
  if (isReport && matchMedia("(prefers-color-scheme: dark)").matches) {
    Object.assign(layout, { paper_bgcolor: "#111", plot_bgcolor: "#111", font: { color: "#eceff3" } });
    for (const axis of ["xaxis", "yaxis"])
      layout[axis] = { ...layout[axis], gridcolor: "#343941", zerolinecolor: "#343941" };
  }
  await plotly.newPlot(holder, data, layout, { responsive: true, displaylogo: false });
  holder.dataset.profvizDrawn = "true";
}

/** @param {string} role */
const fragments = (role) => [...document.querySelectorAll(`script[data-profviz="${role}"]`)];

for (const [role, make] of Object.entries({ view, downloads })) {
  for (const script of fragments(role)) {
    const failed = (/** @type {unknown} */ error) =>
      el("p", {}, `This part of the page can't be read: ${error}`);
    script.replaceWith(await make(script.textContent ?? "").catch(failed));
  }
}
// The charts come last: plotly takes longer to start than everything else.
for (const script of fragments("plotly")) {
  const plotly = await loadPlotly(script.textContent ?? "");
  for (const figure of fragments("figure")) {
    await drawFigure(plotly, figure);
    // The explorer answers clicks between two charts.
    await new Promise((resolve) => setTimeout(resolve));
  }
}
