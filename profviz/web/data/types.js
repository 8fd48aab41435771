/**
 * The types of the tables that views/explorer/trace/ sends, and of what the engine computes from them.
 *
 * Times are nanoseconds from the trace's start, in floats; NaN is a missing measurement.
 * Ids, steps and indexes are -1 where there is none. A row is a position in the events that are held.
 *
 * @typedef {[kind: string, ...parameters: (string | number | boolean | null)[]]} Name Identifies a table.
 * @typedef {{ get: (...name: Name) => Promise<any>, drop: (test: (name: Name) => boolean) => void }} Store
 *
 * @typedef {"wall" | "host" | "device" | "calls" | "events" | "bytes"} Metric
 * "calls" counts op calls, as `trace.ops()` does. "events" also counts kernels and Python frames.
 * @typedef {"all" | "user" | "none"} PythonFrames
 * @typedef {[light: string, dark: string]} Colours
 * @typedef {{ name: string, colours: Colours }} Swatch
 * @typedef {{ step: number, startNs: number, endNs: number, doneNs: number, wallNs: number, stage?: string }} Step
 * The start and end are those of the ProfilerStep span. `stage`, such as "decode", is set if stages differ.
 */

/**
 * @typedef {object} TraceInfo General facts about a trace, which every tab needs.
 * @property {Record<PythonFrames, [firstNs: number, lastNs: number]>} extents The timeline's time range.
 * @property {Step[]} steps
 * @property {number | null} typicalStep
 * @property {{ lane: number, name: string }[]} threads
 * @property {boolean} hasEvents False for a memory snapshot.
 * @property {boolean} hasPython
 * @property {boolean} hasDevice
 * @property {boolean} hasCode
 * @property {boolean} isPage Whether the tables are embedded in a page, so that no Python can be asked.
 * @property {boolean} hasLinks
 * @property {boolean} hasMemory
 * @property {boolean} isCut Whether the trace is so large that only a part of its events is loaded at a time.
 * @property {number} firstPart
 * @property {{ id: Int32Array, startNs: Float64Array, inPart: number } | null} blocks Set if other parts can
 *   be fetched. It has the first event of each block, and the number of blocks in a part.
 * @property {boolean} hasPreview Whether the overview is so slow to compute that one step is shown first.
 * @property {boolean} hasModules
 * @property {boolean} hasRepeats Whether the model has repeated layers.
 * @property {boolean} hasCauses Whether the trace has remote work or callbacks from RPC.
 * @property {"phase" | "kind" | "category"} colourBy The default colouring.
 * @property {Metric} flameMetric
 * @property {string | null} caveat A warning about how to read the times, if they need one.
 * @property {string} needsStacks
 * @property {Swatch[]} phases By phase code.
 * @property {Swatch[]} resources By resource code.
 * @property {Swatch[]} categories By category code.
 * @property {Swatch[]} kinds By kind code.
 * @property {{ ratio: number, colours: Colours }} costly
 */

/**
 * @typedef {{ names: string[], labels: string[], phaseNs: number[][], category: number[] }} Costliest
 *
 * @typedef {object} Headroom
 * @property {{ label: string, fromNs: number, ns: number, role: "total" | "remedy" | "limit",
 *   finding: number }[]} bars `finding` is a place in the list of findings, or -1.
 * @property {string} remark
 *
 * @typedef {object} History The steps that ran without the profiler, in runs of neighbours.
 * @property {number} steps How many steps the run had in all.
 * @property {Float64Array} first
 * @property {Float64Array} last
 * @property {Float64Array} medianNs
 * @property {Float64Array} longestNs
 * @property {{ first: number, last: number, markId: number }[]} windows
 *
 * `members` has the `moduleSearch` text of each module that a row sums.
 * @typedef {object} Overview
 * @property {History | null} history
 * @property {string} headline
 * @property {{ value: string, label: string }[]} figures
 * @property {{ wallNs: number, resourceNs: number[], phaseNs: number[], categoryNs: number[],
 *   rest: string, remark: string }} shares Of the mean step.
 * @property {string[]} sentences The rest of the summary.
 * @property {{ step: number, wallNs: number, phaseNs: number[],
 *   markId: number, aside: string }[]} steps
 * @property {{ onDevice: boolean, paths: string[], labels: string[], forwardNs: Float64Array,
 *   backwardNs: Float64Array, members: string[][], oddRatio: Float64Array, remark: string | null }} modules
 * @property {{ names: string[], labels: string[], ns: Float64Array } | null} python
 * @property {Costliest} ops
 * @property {Costliest | null} kernels
 * @property {{ key: string, module: string | null, source: string | null, calls: number, total_ns: number,
 *   copy_ns: number | null }[]} fallbacks
 * @property {{ count: number, message: string, isFault: boolean }[]} notes
 */

/**
 * @typedef {object} FlameOptions
 * @property {"top-down" | "bottom-up" | "modules" | "causes"} layout
 * @property {PythonFrames} python
 * @property {Metric} metric
 * @property {number | null} step
 * @property {number | null} lane
 * @property {boolean} fold Whether repeated layers are merged into one node.
 * @property {string[]} unfolded The groups of repeated layers that the user has expanded despite `fold`.
 */

/**
 * A call tree. Node 0 is the root, and parents precede their children.
 * @typedef {object} CallTree
 * @property {Int32Array} parent
 * @property {Int32Array} label Each node's index into `names`, `labels` and `kinds`.
 * @property {string[]} names
 * @property {string[]} labels
 * @property {Int8Array} kinds Each label's event kind, or -1 for a thread or phase, or -2 for a module.
 * @property {number} folded How many nodes were too narrow to draw, and are counted in their parents.
 *
 * @typedef {object} Widths
 * @property {Int8Array} phase
 * @property {Int8Array} category The category that has most of the node's cost, or -1.
 * @property {Record<Metric, Float64Array>} own Each node's self cost, without its children.
 * @property {Record<Metric, Float64Array>} total
 * @property {Float64Array} forward The part of the node's width that is forward work.
 * @property {Float64Array} backward
 *
 * @typedef {CallTree & Widths} FlameTree
 */

/**
 * Bars in horizontal rows. Row r has the bars rowStarts[r] up to rowStarts[r + 1], sorted and disjoint.
 * @typedef {{ rowStarts: Int32Array, start: Float64Array, end: Float64Array }} Bars
 *
 * @typedef {object} SliceColumns
 * @property {[number, number]} window
 * @property {number} stepNs Bars shorter than this were merged. 0 if none was.
 * @property {Int32Array} id
 * @property {Int32Array} count How many events a bar stands for.
 * @property {Int32Array} label
 * @property {string[]} names
 * @property {string[]} labels
 * @property {Int8Array} category
 * @property {Int8Array} kind
 * @property {Int8Array} phase
 *
 * @typedef {Bars & SliceColumns} Slices
 * @typedef {{ group: string, name: string, isDevice: boolean, firstRow: number, rows: number, startsFolded: boolean }} Lane
 */

/**
 * @typedef {object} Arrows
 * @property {Int32Array} tailRow
 * @property {Float64Array} tailNs
 * @property {Int32Array} headRow
 * @property {Float64Array} headNs
 * @property {Uint8Array} isLink 1 for forward-to-backward arrows, 0 for the others, such as launch-to-kernel.
 * @property {number} total The number of arrows, including those that are not drawn for lack of room.
 * @property {Place | null} place Where the selection is on the timeline.
 *
 * @typedef {{ row: number, startNs: number, endNs: number, count: number }} Place
 * @typedef {{ title: string, levels: { name: string, startNs: Float64Array, bytes: Float64Array,
 *   peak: number }[] }} MemoryTrack
 * @typedef {{ totalNs: number, names: string[], labels: string[], ns: Float64Array }} TopTimes
 * @typedef {{ events: number, host: TopTimes, device: TopTimes }} RangeTotals
 */

/**
 * @typedef {{ index: Int32Array, names: string[], labels: string[] }} Texts
 * @typedef {Record<"host" | "device", Float64Array>} Times
 *
 * @typedef {object} Links One entry per backward node, in the order of the forward pass.
 * @property {Int32Array} forwardId
 * @property {Int32Array} backwardId
 * @property {Int32Array} step
 * @property {Uint8Array} isInferred
 * @property {Record<"host" | "device", Uint8Array>} isCostly Whether the backward is far slower than forward.
 * @property {Texts} forwardName
 * @property {Texts} backwardName
 * @property {Times} forwardNs
 * @property {Times} backwardNs
 * @property {Times} forwardOwnNs Forward times without double counting, so that they can be summed.
 * @property {Times} backwardOwnNs
 * @property {Int32Array} module
 * @property {string[]} modulePaths
 * @property {string[]} moduleSearch
 * @property {string[]} distinctLabels Module labels that are unique without their parents' names.
 * @property {{ node: Int32Array, parent: Int32Array, paths: string[], labels: string[] }[]} trees The
 *   module tree, unfolded and folded. `node` is indexed by module code.
 */

/**
 * @typedef {object} OpTable
 * @property {string[]} names
 * @property {string[]} labels
 * @property {(string | null)[] | null} launchedBy
 * @property {Record<string, Float64Array>} columns The numeric columns of `trace.ops()` or `trace.kernels()`.
 *
 * @typedef {object} Histogram
 * @property {string} label
 * @property {[number, number]} endsNs The shortest and longest duration. The bins are logarithmic.
 * @property {Int32Array} counts
 * @property {Int32Array} slowestId The slowest call of each bin.
 * @property {number} medianNs
 * @property {number} p95Ns
 */

/**
 * @typedef {object} Details
 * @property {Site | null} site
 * @property {string} label
 * @property {string | null} name
 * @property {[string, string][]} times
 * @property {{ title: string, text: string, isLong: boolean }[]} facts
 * @property {{ relation: string, title: string, label: string }[]} links
 * @property {{ id: number | null, label: string, name: string }[]} stack
 */

/**
 * What the user clicked. The engine turns it into selected events. For "links", `ids` are backward nodes.
 * For "evidence", `path` leads from a table's name to an `Evidence` in it, and `item` is the row or bar.
 * `figure` is the title and the text of the figure that was clicked, which the details pane repeats.
 * @typedef {({ by: "events", ids: number[] }
 *   | { by: "evidence", path: [string, ...(string | number)[]], item: number }
 *   | ({ by: "frame", node: number } & FlameOptions)
 *   | { by: "op", key: string, device: boolean }
 *   | { by: "fallback", key: string }
 *   | { by: "links", ids: number[] }
 *   | { by: "related", relation: string }) & { figure?: [string, string] }} Pick
 *
 * @typedef {{ ids: Int32Array, starts: Int32Array }} Evidence The events behind each item of a list.
 */

/**
 * @typedef {object} Selection
 * @property {Pick[]} picks The clicks that made it, which we save instead of `ids`. Empty if Python set it.
 * @property {Int32Array} ids Sorted.
 * @property {number} [leadId] The event that the timeline zooms to, such as a finding's costliest.
 * @property {import("./events.js").Events} events The events that were loaded when it was made.
 * @property {Int32Array} rows The positions in `events` of the selected events that are loaded.
 */

/**
 * An event column that the details pane lists. `index` points into `names`, or without `names` holds numbers.
 * @typedef {{ title: string, ofSeveral: "costliest" | "all" | "range", isLong: boolean,
 *   index: Int8Array | Int32Array, names: string[] | null, sites?: Site[] }} Fact
 *
 * @typedef {[path: string, line: number, start: number]} Site `line` is -1 if unknown; `start` is a line of the function.
 *
 * @typedef {Record<"wallNs" | "forwardNs" | "backwardNs", Float64Array> & Record<"line" | "block", Int32Array>
 *   & { each: string, path: string[], text: string[] }} Code The table `code`: the kept lines of the user's files.
 */

/**
 * @typedef {object} EventColumns The loaded events, as columns.
 * @property {string | null} words What is loaded, such as "step 4". Null if the whole trace is loaded.
 * @property {[number, number]} window The time range in which every event is loaded.
 * @property {Int32Array} id
 * @property {Float64Array} startNs
 * @property {Float64Array} durNs
 * @property {Float64Array} selfRestNs Self time - (duration - children's durations). It is nearly always 0,
 *   so it compresses well.
 * @property {Float64Array} callSelfRestNs An op's self time in `ops()`, minus the event's own self time.
 * @property {Float64Array} deviceNs
 * @property {Texts} name
 * @property {Texts} key Names without run-specific parts. Its `index` has one entry per name, not per event.
 * @property {Int32Array} parent How many events back the parent is, or 0. Likewise for `cause` and `op`.
 * @property {Int32Array} cause
 * @property {Int32Array} op
 * @property {{ row: Int32Array, caller: Int32Array }} adopted The calls that end after their callers.
 * @property {Int32Array} lane
 * @property {Int32Array} flags See events.js.
 * @property {Record<string, Fact>} facts By column.
 * @property {string[]} moduleLabels Indexed by module code, as are `moduleGroups` and `groupLabels`.
 * @property {string[]} moduleGroups
 * @property {string[]} groupLabels
 * @property {string[]} moduleSearch Every name by which a view may draw the module, one on a line.
 * @property {Record<"forward" | "node" | "outer", Int32Array> & { how: Int8Array, remarks: (string | null)[] }} links
 * For each forward-backward link: the forward op, the backward node, and its `evaluate_function` span.
 * @property {number} argumentRows How many events' arguments are fetched at once; 0 if they are unavailable.
 */

/**
 * A flame graph's costs: one entry for each combination of node, step, thread, phase and category.
 * @typedef {Record<"node" | "step" | "lane" | "phase" | "category", Int32Array> & Record<Metric, Float64Array>} Cells
 *
 * @typedef {CallTree & { cells: Cells, exampleId: Int32Array | null, repeats: Repeats,
 *   isUsers: Uint8Array }} FlameTable The table `flame`. `isUsers` marks the labels of the user's own code.
 * @typedef {{ group: Int32Array, oddRatio: Float64Array, paths: string[], labels: string[],
 *   search: string[] }} Repeats For
 *   each label, its group of repeated layers, and for an outlier its time relative to the others. `paths` and
 *   `labels` name the groups.
 * @typedef {{ nodeOf: Int32Array, laneOf: Int32Array }} Nodes Each event's call-tree node, and the thread to
 *   which its cost is attributed.
 * @typedef {{ lanes: Lane[], outline: Slices | null }} Lanes `outline` has a huge trace's merged bars.
 */

/**
 * The timeline bars of several steps. views/explorer/bars.py makes them.
 * @typedef {object} StepBars
 * @property {Lane[]} lanes
 * @property {Slices} bars
 * @property {Int32Array} step By bar.
 * @property {{ step: number, fromNs: number, toNs: number, originNs: number, durNs: number }[]} steps
 */

export {};
