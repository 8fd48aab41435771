// Draws plotly figures in a page, following the system's dark mode and the page's width.

const NARROW_PX = 520;
const NARROW_TICK = 18;
const USUAL_HEIGHT_PX = 450;

/**
 * @param {any} plotly
 * @param {HTMLElement} holder
 * @param {{ data: any[], layout?: any, frames?: any[] }} figure
 */
export async function drawFigure(plotly, holder, { data, layout = {}, frames }) {
  const [dark, narrow] = ["(prefers-color-scheme: dark)", `(max-width: ${NARROW_PX}px)`].map((one) =>
    matchMedia(one),
  );
  const draw = () => {
    // Without a height, plotly takes that of the holder, which is none once the figure is redrawn.
    const fitted = { height: USUAL_HEIGHT_PX, ...structuredClone(layout) };
    // plotly.js 2 makes its own box as high as the holder.
    holder.style.height = `${fitted.height}px`;
    const { fontFamily, color } = getComputedStyle(holder);
    fitted.font = { family: fontFamily, color, ...fitted.font };
    if (dark.matches) darken(fitted);
    if (narrow.matches) narrowDown(fitted);
    const displayModeBar = narrow.matches ? false : "hover";
    // By default, plotly offers to upload the chart to its own cloud.
    const config = { responsive: true, displaylogo: false, showSendToCloud: false, displayModeBar };
    return plotly.react(holder, { data, layout: fitted, frames, config });
  };
  for (const query of [dark, narrow]) query.addEventListener("change", draw);
  await draw();
  holder.dataset.profvizDrawn = "true";
}

/** @param {any} layout */
function darken(layout) {
  const font = { ...layout.font, color: "#eceff3" };
  Object.assign(layout, { paper_bgcolor: "#111", plot_bgcolor: "#111", font });
  for (const axis of ["xaxis", "yaxis"])
    layout[axis] = { ...layout[axis], gridcolor: "#343941", zerolinecolor: "#343941", linecolor: "#343941" };
}

/** @param {any} layout */
function narrowDown(layout) {
  layout.font = { ...layout.font, size: 10 };
  layout.title = { ...layout.title, x: 0.01, font: { size: 12 } };
  layout.margin = { ...layout.margin, l: 8, t: 44 };
  layout.legend = { ...layout.legend, y: -0.3, yanchor: "top" };
  // Shorten a long label from the left, since names differ at the end. Don't split an entity such as &gt;.
  const shortened = (/** @type {string} */ text) => {
    const letters = String(text).match(/&#?\w+;|./gsu) ?? [];
    return letters.length > NARROW_TICK ? `…${letters.slice(1 - NARROW_TICK).join("")}` : text;
  };
  layout.yaxis = { ...layout.yaxis, automargin: true, ticktext: layout.yaxis?.ticktext?.map?.(shortened) };
}
