/**
 * What views/report/trace_data.py embeds. A row is a position in these columns.
 *
 * @import { FlameTree, Histogram, Lane, Links, Texts } from "../types.js"
 * @typedef {{ index: Int32Array, names: string[] }} Coded
 */

/**
 * @typedef {object} EventColumns
 * @property {Float64Array} id
 * @property {Float64Array} startNs
 * @property {Float64Array} durNs
 * @property {Float64Array} selfRestNs Self time, less the duration, plus the children's durations.
 * @property {Float64Array} deviceNs
 * @property {Texts} name
 * @property {Texts} key Its `index` is by name, not by row.
 * @property {Int32Array} parent This, `cause` and `op` are distances back in rows; 0 for none.
 * @property {Int32Array} cause
 * @property {Int32Array} op
 * @property {Int8Array} kind
 * @property {Int8Array} phase
 * @property {Int32Array} step
 * @property {Int32Array} lane
 * @property {Int32Array} flags See events.js.
 * @property {Coded} module
 * @property {Coded} source
 * @property {Coded} shapes
 * @property {Coded} thread
 * @property {string[]} moduleLabels
 */

/**
 * A tree with the costs of the whole trace, in a cell for each node, step, lane and phase that has any.
 * @typedef {Pick<FlameTree, "parent" | "label" | "names" | "labels" | "kinds" | "folded"> & {
 *   nodeOf: Int32Array, laneOf: Int32Array, cells: Record<"node" | "step" | "lane" | "phase", Int32Array>,
 *   amounts: Record<string, Float64Array> }} FlameCells
 */

/**
 * @typedef {object} TraceData
 * @property {EventColumns} events
 * @property {Links & { step: Int32Array }} links
 * @property {Record<"forward" | "node" | "wrapper", Float64Array> & { remark: (string | null)[] }} linkRows
 * @property {Record<string, FlameCells>} flames By "layout python", and "modules".
 * @property {Record<string, { lanes: Lane[], rowOf: Int32Array }>} timelines By the Python frames shown.
 * @property {[name: string, Histogram][][]} histograms Of ops, then of kernels.
 * @property {[relation: string, title: string][]} relations
 */

export {};
