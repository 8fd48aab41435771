/** @import { Slices } from "../../types.js" */

/**
 * The bars that pass a test.
 * @param {Slices} slices
 * @param {(bar: number) => boolean} test
 * @returns {Slices}
 */
export function filterSlices(slices, test) {
  /** @type {number[]} */
  const kept = [];
  const rowStarts = slices.rowStarts.map((stop, row) => {
    for (let bar = slices.rowStarts[row - 1] ?? 0; bar < stop; bar++) if (test(bar)) kept.push(bar);
    return kept.length;
  });
  const pick = (/** @type {ArrayLike<number>} */ column) => kept.map((bar) => column[bar]);
  const [start, end] = [slices.start, slices.end].map((column) => Float64Array.from(pick(column)));
  const [id, count, label] = [slices.id, slices.count, slices.label].map((column) =>
    Int32Array.from(pick(column)),
  );
  const [kind, phase] = [slices.kind, slices.phase].map((column) => Int8Array.from(pick(column)));
  return { ...slices, rowStarts, start, end, id, count, label, kind, phase };
}
