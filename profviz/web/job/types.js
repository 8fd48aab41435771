/**
 * The tables of views/explorer/job.py. NaN is what was not measured.
 *
 * @import { Colours, Lane, Slices, StepBars } from "../data/types.js"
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
 * @property {{ ranks: number[], steps: number[] } | null} embedded In a page, the timelines that it holds.
 * @property {boolean} holdsAllSteps Whether one table has all steps of a rank. If not, each step has its own.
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
 * @typedef {{ lanes: Lane[], slices: Slices, durNs: number, calls: Calls }} RankStep
 * @typedef {StepBars & { calls: Calls & { step: Float64Array } }} RankBars A call's time counts from its step's origin.
 */

export {};
