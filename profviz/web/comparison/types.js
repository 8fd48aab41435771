/**
 * The types of the data that views/explorer/comparison.py sends. A side is one of the things compared, by its
 * index in `labels`. In a diff, side 0 is before and side 1 is after.
 *
 * @import { Colours, StepBars } from "../data/types.js"
 *
 * @typedef {object} ComparisonInfo
 * @property {string[]} labels
 * @property {string[]} shortLabels Without the parts that all labels share.
 * @property {string[]} sentences
 * @property {[name: string, ...values: string[]][]} settings
 * @property {{ name: string, isTime: boolean }[]} metrics
 * @property {string[]} groupings
 * @property {boolean} hasRepeats
 * @property {boolean} isDiff
 * @property {string[]} verdicts The name of each verdict code.
 * @property {number[][]} offeredSteps Each run's step numbers, most typical first, or -1 if it has no steps.
 * @property {boolean} holdsAllSteps Whether all of a run's steps are sent at once, and not one by one.
 * @property {Colours} slower
 * @property {Colours} faster
 * @property {RunsInfo | null} runs Null in a diff.
 *
 * @typedef {object} RunsInfo The figures of the Runs tab. Each array has a value for each compared run.
 * @property {Float64Array[]} byPhase
 * @property {Float64Array} rates
 * @property {string | null} unit
 * @property {Float64Array} peaks
 * @property {number[][] | null} pairs The pairs of runs whose diff a report holds. Null if any can be had.
 * @property {boolean} isSameWork
 * @property {[name: string, title: string][]} diffTabs The tabs of the diff of two picked runs.
 * @property {{ columns: string[], rows: Variant[] } | null} trial Null unless the runs are a trial's.
 *
 * @typedef {object} Variant A row of the Runs tab.
 * @property {string} label
 * @property {number} side Its index in `labels`, or -1 if it failed and so has no recording.
 * @property {number} ns The length of its bar, which in a trial is the time without the profiler.
 * @property {string[]} cells Its texts under a trial's columns.
 * @property {string} error
 */

/**
 * @typedef {object} CostRows
 * @property {string[]} names
 * @property {string[]} labels
 * @property {Float64Array[]} costs One array for each compared run.
 * @property {Changes | null} changes Null unless this is a diff of two runs.
 * @property {Int32Array} nodes The call-tree nodes of all table rows. Row r's begin at nodeStarts[r].
 * @property {Int32Array} nodeStarts
 *
 * @typedef {{ delta: Float64Array, ratio: Float64Array, calls: Float64Array[], verdict: Int8Array }} Changes
 */

/**
 * @typedef {object} CostTree
 * @property {Int32Array} parent
 * @property {Int32Array} label
 * @property {string[]} names
 * @property {string[]} labels
 * @property {Uint8Array} keepsOrder For each label: true for phases and modules, which are not sorted by size.
 * @property {Int32Array | null} moved If repeated layers are merged, each original node's new index.
 * @property {Float64Array[]} own Each node's self cost, with one array for each compared run.
 * @property {Int8Array | null} verdict A diff is coloured by this, and other comparisons by `phase`.
 * @property {Int8Array | null} phase
 *
 * @typedef {StepBars & { node: Int32Array }} TimelineBars The bars of a timeline, each with its tree node.
 */

export {};
