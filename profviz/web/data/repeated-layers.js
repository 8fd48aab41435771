// Merges a model's repeated layers into one flame graph node, such as `DecoderLayer ×24`.

/** @import { CallTree, FlameTable } from "./types.js" */

/**
 * A call tree in which sibling modules of one group are one node. `moved` maps each old node to its new one.
 * For each label, `members` has the merged modules, `search` all their names,
 * `group` their group's path, and `oddRatio` an outlier's
 * time relative to the other layers of its group.
 * @typedef {CallTree & { moved: Int32Array, members: string[][], search: string[][],
 *   group: (string | null)[], oddRatio: number[] }} FoldedTree
 */

/**
 * Merge the repeated layers of a call tree. A layer that is much slower than its siblings stays separate.
 * @param {FlameTable} table
 * @param {(group: string) => boolean} folds Whether to merge a group of layers, given a path like `layers.*`.
 * @returns {FoldedTree}
 */
export function foldRepeats(table, folds) {
  const { group, oddRatio, paths, labels: groupLabels } = table.repeats;
  const size = table.names.length;
  // Siblings merge if they have the same key: their layer group if it is being merged, or else their label.
  const mergeKey = Int32Array.from(group, (own, label) =>
    own >= 0 && Number.isNaN(oddRatio[label]) && folds(paths[own]) ? size + own : label,
  );
  const moved = new Int32Array(table.parent.length);
  const [parent, sources] = [[-1], [new Set([table.label[0]])]];
  /** @type {Map<number, number>} */
  const known = new Map();
  for (let node = 1; node < moved.length; node++) {
    const above = moved[table.parent[node]];
    const key = above * (size + paths.length) + mergeKey[table.label[node]];
    if (!known.has(key)) {
      known.set(key, parent.push(above) - 1);
      sources.push(new Set());
    }
    moved[node] = known.get(key) ?? 0;
    sources[moved[node]].add(table.label[node]);
  }

  // Append a new label, such as `Block ×12`, for each distinct set of merged modules.
  const [names, labels, kinds] = [[...table.names], [...table.labels], [...table.kinds]];
  const members = table.names.map((name) => [name]);
  const search = table.names.map((name, at) => [name, table.repeats.search[at]]);
  const groups = Array.from(group, (own) => paths[own] ?? null);
  /** @type {Map<string, number>} */
  const added = new Map();
  const label = Int32Array.from(sources, (set) => {
    const merged = [...set].sort((one, other) => one - other);
    if (merged.length === 1) return merged[0];
    const [key, own] = [merged.join(), group[merged[0]]];
    if (!added.has(key)) {
      added.set(key, names.push(paths[own]) - 1);
      labels.push(`${groupLabels[own]} ×${merged.length}`);
      kinds.push(table.kinds[merged[0]]);
      members.push(merged.map((one) => table.names[one]));
      search.push(merged.flatMap((one) => search[one]));
      groups.push(paths[own]);
    }
    return added.get(key) ?? 0;
  });
  return {
    ...{
      label,
      names,
      labels,
      moved,
      members,
      search,
      group: groups,
      oddRatio: [...oddRatio],
      folded: table.folded,
    },
    parent: Int32Array.from(parent),
    kinds: Int8Array.from(kinds),
  };
}
