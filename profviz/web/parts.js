import { COUNTS_PARTS } from "./counts/parts.js";
import { DIFF_PARTS } from "./diff/parts.js";
import { JOB_PARTS } from "./job/parts.js";
import { DetailsPane } from "./trace/details.js";
import { FlameView } from "./trace/flame-tab.js";
import { LinksView } from "./trace/links-tab.js";
import { OpsView } from "./trace/ops-tab.js";
import { OverviewView } from "./trace/overview-tab.js";
import { TimelineView } from "./trace/timeline-tab.js";

/** What each kind of explorer is made of. @type {Record<string, import("./explorer.js").Parts>} */
export const PARTS = {
  counts: COUNTS_PARTS,
  diff: DIFF_PARTS,
  job: JOB_PARTS,
  trace: {
    tabs: {
      overview: { title: "Overview", make: (shell) => new OverviewView(shell) },
      flame: { title: "Flame", make: (shell, options) => new FlameView(shell, options) },
      timeline: { title: "Timeline", make: (shell, options) => new TimelineView(shell, options) },
      links: { title: "Links", make: (shell, options) => new LinksView(shell, options) },
      ops: { title: "Ops", make: (shell, options) => new OpsView(shell, options) },
    },
    footer: (shell) => new DetailsPane(shell),
  },
};
