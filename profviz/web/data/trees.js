// Trees as arrays of parents. Node 0 is the root, and parents precede their children.

// A bottom-up tree has a node for each call path and depth. Nobody reads past this many callers.
const MAX_CALLERS = 64;

/**
 * A tree made from another. `moved` says where each old node's own cost goes; -1 if nowhere.
 * @typedef {{ parent: Int32Array, label: Int32Array, moved: Int32Array }} MovedTree
 */

/**
 * Each node's own weight plus its descendants'.
 * @param {Int32Array} parent
 * @param {Float64Array} own
 */
export function totals(parent, own) {
  const total = own.slice();
  for (let node = parent.length - 1; node > 0; node--) total[parent[node]] += total[node];
  return total;
}

/**
 * Functions under the root, and under each its callers.
 * @param {{ parent: Int32Array, label: Int32Array, names: string[] }} tree
 * @param {Float64Array} own Nodes without a cost of their own are left out.
 * @returns {MovedTree}
 */
export function inverted(tree, own) {
  const [parent, label] = [[-1], [tree.label[0]]];
  const moved = new Int32Array(own.length).fill(-1).fill(0, 0, 1);
  /** @type {Map<number, number>} */
  const known = new Map();
  for (let node = 1; node < own.length; node++) {
    if (!own[node]) continue;
    let end = 0;
    for (let at = node, depth = 0; at > 0 && depth < MAX_CALLERS; at = tree.parent[at], depth++) {
      const key = end * tree.names.length + tree.label[at];
      if (!known.has(key)) {
        known.set(key, parent.push(end) - 1);
        label.push(tree.label[at]);
      }
      end = known.get(key) ?? 0;
    }
    moved[node] = end;
  }
  return { parent: Int32Array.from(parent), label: Int32Array.from(label), moved };
}

/**
 * The root's children, and the `most` widest nodes. The others' cost goes to their closest ancestor that stays.
 * @param {MovedTree} tree
 * @param {Float64Array} total
 * @param {number} most
 * @returns {MovedTree}
 */
export function pruned({ parent, label, moved }, total, most) {
  const least = total.toSorted()[total.length - most - 1];
  const [kept, number] = [[0], new Int32Array(parent.length)];
  for (let node = 1; node < parent.length; node++)
    number[node] = total[node] > least || parent[node] === 0 ? kept.push(node) - 1 : number[parent[node]];
  return {
    parent: Int32Array.from(kept, (node) => number[parent[node]] ?? -1),
    label: Int32Array.from(kept, (node) => label[node]),
    moved: moved.map((node) => number[node] ?? -1),
  };
}
