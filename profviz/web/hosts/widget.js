// The notebook's host: anywidget calls `render` for each place where the widget is shown.

import { Explorer } from "../explorer.js";
import { PARTS } from "../parts.js";
import { kernelSource } from "./kernel-source.js";

export default {
  /** @param {{ model: import("./kernel-source.js").Model, el: HTMLElement }} host */
  render({ model, el }) {
    const life = new AbortController();
    const config = structuredClone(model.get("_config"));
    el.append(new Explorer(kernelSource(model, life.signal), config, PARTS[config.kind], life.signal).root);
    return () => life.abort();
  },
};
