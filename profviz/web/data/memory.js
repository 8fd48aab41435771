// Sums a device's blocks of memory: over time for the chart, and at one instant for the flame graph.

import { firstAtLeast } from "./rows.js";

/** @import { Swatch } from "./types.js" */

/**
 * An instant is an index into `timeNs`. A block is alive from the instant `made` until before `freed`.
 * @typedef {{ parent: Int32Array, labels: string[], names: string[], nodeOf: Int32Array }} MemoryTree
 * @typedef {{ device: number, instant: number, groups: Int32Array }} BlocksPlace
 * @typedef {object} DeviceMemory
 * @property {string[]} devices
 * @property {string} headline
 * @property {string[]} sentences
 * @property {(import("../ui/findings.js").Finding & { ids: Int32Array, place: BlocksPlace | null })[]} findings
 * @property {boolean} hasTimes If false, `timeNs` counts the snapshot's entries.
 * @property {Float64Array} timeNs
 * @property {Float64Array} level
 * @property {Float64Array | null} reserved
 * @property {Int8Array} phase
 * @property {{ instant: Int32Array, number: Int32Array }} steps
 * @property {number} peak
 * @property {{ made: Int32Array, freed: Int32Array, bytes: Float64Array, group: Int32Array, eventId: Int32Array }} blocks
 * @property {Int8Array} role Each group's index into `roles`. The last group has the bytes that no block has.
 * @property {Int8Array} layer Likewise into `layers`.
 * @property {Swatch[]} roles
 * @property {Swatch[]} layers
 * @property {Record<string, MemoryTree>} trees
 */

/**
 * For each of `count` equal parts of a range of time, the instant that holds most, so that no peak is lost.
 * @param {DeviceMemory} memory
 * @param {[low: number, high: number]} range
 * @param {number} count
 */
export function fullestInstants({ timeNs, level }, [low, high], count) {
  const instants = new Int32Array(count);
  let next = firstAtLeast(timeNs, low);
  for (let part = 0; part < count; part++) {
    let fullest = Math.max(0, next - 1);
    const untilNs = low + ((part + 1) / count) * (high - low);
    for (; next < timeNs.length && timeNs[next] <= untilNs; next++)
      if (level[next] > level[fullest]) fullest = next;
    instants[part] = fullest;
  }
  return instants;
}

/**
 * The bytes of each series at each of these ascending instants.
 * @param {DeviceMemory} memory
 * @param {"role" | "layer"} by
 * @param {Int32Array} instants
 */
export function seriesAt(memory, by, instants) {
  const { made, freed, bytes, group } = memory.blocks;
  const seriesOf = memory[by];
  // For every instant, the first of `instants` that is not before it.
  const column = new Int32Array(memory.timeNs.length + 1).fill(instants.length);
  for (let at = instants.length - 1; at >= 0; at--)
    column.fill(at, at ? instants[at - 1] + 1 : 0, instants[at] + 1);
  const series = memory[`${by}s`].map(() => new Float64Array(instants.length + 1));
  for (let block = 0; block < bytes.length; block++) {
    const changes = series[seriesOf[group[block]]];
    changes[column[made[block]]] += bytes[block];
    changes[column[freed[block]]] -= bytes[block];
  }
  for (const own of series) for (let at = 1; at < instants.length; at++) own[at] += own[at - 1];
  for (const [at, instant] of instants.entries())
    series[seriesOf[seriesOf.length - 1]][at] +=
      memory.level[instant] - series.reduce((sum, own) => sum + own[at], 0);
  return series;
}

/**
 * The bytes and the number of each group's blocks that are alive at an instant.
 * @param {DeviceMemory} memory
 * @param {number} instant
 */
export function aliveAt({ blocks: { made, freed, bytes, group }, role, level }, instant) {
  const [sums, counts] = [new Float64Array(role.length), new Float64Array(role.length)];
  for (let block = 0; block < bytes.length; block++) {
    if (made[block] > instant || freed[block] <= instant) continue;
    sums[group[block]] += bytes[block];
    counts[group[block]] += 1;
  }
  sums[role.length - 1] = level[instant] - sums.reduce((sum, own) => sum + own, 0);
  return { bytes: sums, counts };
}
