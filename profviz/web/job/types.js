/**
 * The answers of views/explorer/job.py. NaN is what was not measured.
 *
 * @import { Colours, Lane, Slices } from "../types.js"
 *
 * @typedef {object} JobInfo
 * @property {string[]} sentences
 * @property {[kind: string, message: string][]} notes
 * @property {number[]} ranks
 * @property {number[]} stepNumbers Just -1 for a job without steps.
 * @property {{ title: string, values: Float64Array }[]} metrics Times, rank by rank and then by step.
 * @property {Record<string, Float64Array>} figures By rank.
 * @property {string[]} causes By rank: what it spent `figures.excess_ns` more on than the others.
 * @property {{ ranks: number[], step: number }} first What the timeline starts with.
 * @property {{ ranks: number[], steps: number[] }} embedded The timelines that a page holds.
 * @property {Colours} waiting
 * @property {Colours} transfer
 */

/**
 * One row for each collective, with the figures of the rank that waited longest.
 * @typedef {{ names: string[], columns: Record<string, Float64Array>, leftOut: number }} JobCollectives
 */

/**
 * @typedef {object} Calls
 * @property {string[]} names
 * @property {Float64Array} start
 * @property {Float64Array} dur
 * @property {Float64Array} wait
 * @property {Float64Array} waitedFor
 *
 * @typedef {{ lanes: Lane[], slices: Slices, durNs: number, calls: Calls }} RankStep `lanes` alone, as null,
 *   where the rank lacks the step.
 */

export {};
