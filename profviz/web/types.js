/**
 * What the explorer asks of its data source, and what it gets. profviz/views/explorer answers in a notebook.
 *
 * Times are nanoseconds from the trace's start, in floats; NaN is a missing measurement.
 * Ids, steps and indexes are -1 where there is none.
 *
 * @typedef {"host" | "device" | "calls" | "bytes"} Metric
 * @typedef {"all" | "user" | "none"} PythonFrames
 * @typedef {[light: string, dark: string]} Colours
 * @typedef {{ name: string, colours: Colours }} Swatch
 * @typedef {{ step: number, startNs: number, endNs: number }} Step
 */

/**
 * @typedef {object} Info
 * @property {Record<PythonFrames, [firstNs: number, lastNs: number]>} extents Of what a timeline shows.
 * @property {Step[]} steps
 * @property {number | null} typicalStep
 * @property {{ lane: number, name: string }[]} threads
 * @property {boolean} hasPython
 * @property {boolean} hasDevice
 * @property {boolean} hasMemory
 * @property {boolean} isCut Whether a report holds the events of only part of the trace.
 * @property {boolean} isLarge Whether to ask for a preview before the overview.
 * @property {boolean} hasModules
 * @property {boolean} hasCauses Whether there is remote work, or a callback.
 * @property {boolean} hasPhases
 * @property {string | null} caveat What the times mean, where they don't mean the usual.
 * @property {string} needsStacks
 * @property {Swatch[]} phases By phase code.
 * @property {Swatch[]} resources By resource code.
 * @property {Swatch[]} kinds By kind code.
 * @property {{ ratio: number, colours: Colours }} costly
 */

/**
 * @typedef {{ names: string[], labels: string[], phaseNs: number[][] }} Costliest
 *
 * @typedef {object} Overview
 * @property {string[]} sentences
 * @property {{ step: number, wallNs: number, phaseNs: number[], resourceNs: number[],
 *   markId: number }[]} steps
 * @property {{ onDevice: boolean, paths: string[], labels: string[], forwardNs: Float64Array,
 *   backwardNs: Float64Array }} modules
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
 */

/**
 * A call tree. Node 0 is the root, and parents precede their children.
 * @typedef {object} FlameTree
 * @property {Int32Array} parent
 * @property {Int32Array} label Each node's index into `names`, `labels` and `kinds`.
 * @property {string[]} names
 * @property {string[]} labels
 * @property {Int8Array} kinds A kind code, or -1 for a group, -2 for a module.
 * @property {Int8Array} phase
 * @property {Record<Metric, Float64Array>} own Without the node's children.
 * @property {Float64Array} forward The part of the node's width that is forward work.
 * @property {Float64Array} backward
 * @property {number} folded How many nodes were too small to send.
 */

/**
 * Bars in rows. Those of row r are rowStarts[r] up to rowStarts[r + 1], sorted and not overlapping.
 * @typedef {{ rowStarts: Int32Array, start: Float64Array, end: Float64Array }} Bars
 *
 * @typedef {object} SliceColumns
 * @property {[number, number]} window
 * @property {number} stepNs Shorter bars were merged. 0 if none was.
 * @property {Int32Array} id
 * @property {Int32Array} count How many events a bar stands for.
 * @property {Int32Array} label
 * @property {string[]} names
 * @property {string[]} labels
 * @property {Int8Array} kind
 * @property {Int8Array} phase
 *
 * @typedef {Bars & SliceColumns} Slices
 * @typedef {{ group: string, name: string, isDevice: boolean, firstRow: number, rows: number }} Lane
 */

/**
 * @typedef {object} Arrows
 * @property {Int32Array} tailRow
 * @property {Float64Array} tailNs
 * @property {Int32Array} headRow
 * @property {Float64Array} headNs
 * @property {Uint8Array} isLink Forward to backward, not cause to effect.
 * @property {number} total How many there are; only the longest are sent.
 * @property {Place | null} place Of the selection.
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
 * @property {Uint8Array} isInferred
 * @property {Texts} forwardName
 * @property {Texts} backwardName
 * @property {Times} forwardNs
 * @property {Times} backwardNs
 * @property {Times} forwardOwnNs Without what other links count already, so these can be summed.
 * @property {Times} backwardOwnNs
 * @property {Int32Array} module
 * @property {string[]} modulePaths
 * @property {string[]} moduleLabels
 * @property {string[]} distinctLabels For where no bracket shows a module's parents.
 * @property {Int32Array} moduleParents
 */

/**
 * @typedef {object} OpTable
 * @property {string[]} names
 * @property {string[]} labels
 * @property {(string | null)[] | null} launchedBy
 * @property {Record<string, Float64Array>} columns Those of `trace.ops()` or `trace.kernels()`.
 *
 * @typedef {object} Histogram
 * @property {string} label
 * @property {[number, number]} endsNs Between them, the bins are of equal ratio.
 * @property {Int32Array} counts
 * @property {Int32Array} slowestId The slowest call of each bin.
 * @property {number} medianNs
 * @property {number} p95Ns
 */

/**
 * @typedef {object} Details
 * @property {string} label
 * @property {string | null} name
 * @property {[string, string][]} times
 * @property {[string, string][]} facts
 * @property {{ relation: string, title: string, label: string }[]} links
 * @property {{ id: number | null, label: string, name: string }[]} stack
 * @property {[string, string][]} args
 */

/**
 * What was clicked. The source works out the events. The ids of `links` are those of backward nodes.
 * @typedef {{ by: "events", ids: number[] }
 *   | ({ by: "frame", node: number } & FlameOptions)
 *   | { by: "op", key: string, device: boolean }
 *   | { by: "fallback", key: string }
 *   | { by: "module", path: string }
 *   | { by: "links", ids: number[] }
 *   | { by: "related", relation: string }} Pick
 */

/**
 * Each query's parameters and answer.
 * @typedef {object} Queries
 * @property {[{}, Info]} info
 * @property {[{}, Overview]} overview
 * @property {[{}, Overview]} preview
 * @property {[{}, { findings: { what: string, remedy: string, ids: Int32Array }[] }]} findings
 * @property {[FlameOptions, FlameTree]} flame
 * @property {[FlameOptions, { marked: Uint8Array }]} flame_marks
 * @property {[{ python: PythonFrames }, { lanes: Lane[] }]} lanes
 * @property {[{ python: PythonFrames, window: number[], pixels: number, layer: string, search: string },
 *   Slices]} slices
 * @property {[{}, { tracks: MemoryTrack[] }]} memory
 * @property {[{ python: PythonFrames }, Arrows]} arrows
 * @property {[{ python: PythonFrames, search: string, direction: number },
 *   { count: number, totalNs: number, index: number | null, id: number | null }]} find
 * @property {[{ python: PythonFrames, window: number[] }, RangeTotals]} range
 * @property {[{ step: number | null }, Links]} links
 * @property {[{}, { backwardId: Int32Array, steps: number[] }]} link_marks
 * @property {[{ device: boolean, per_step: boolean }, OpTable]} ops
 * @property {[{ device: boolean }, { selected: string[], histogram: Histogram | null }]} spread
 * @property {[{}, { details: Details | null }]} details
 * @property {[Pick, {}]} select
 */

/**
 * @typedef {<Q extends keyof Queries>(query: Q, params: Queries[Q][0]) => Promise<Queries[Q][1]>} Ask
 *
 * @typedef {object} Source
 * @property {Ask} ask
 * @property {(listener: () => void) => void} onSelection Also called for changes that this view made.
 */

/**
 * One tab. `sync` brings it up to date with its options, the selection and the search, and resolves once
 * it has drawn. Calls of it never overlap.
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {() => Promise<void>} sync
 * @property {() => object} [state] The options that would make it look as it does now.
 * @property {(direction: number) => void} [nextMatch]
 * @property {[keys: string, action: string][]} [keys]
 */

export {};
