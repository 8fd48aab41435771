import { deepEqual, equal, ok } from "node:assert/strict";
import { test } from "node:test";
import { inverted, pruned, totals } from "../../profviz/web/data/trees.js";

/** Trees of 40 nodes with three labels, from a seeded generator. */
function* trees() {
  let seed = 1;
  const below = (limit) => {
    seed = (seed * 48271) % 2147483647;
    return seed % limit;
  };
  for (let round = 0; round < 50; round++) {
    const parent = Int32Array.from({ length: 40 }, (_, node) => (node ? below(node) : -1));
    const own = Float64Array.from(parent, () => below(9));
    yield { parent, label: parent.map(() => below(3)), names: ["a", "b", "c"], own };
  }
}

const pathOf = ({ parent, label }, node) =>
  node > 0 ? [...pathOf({ parent, label }, parent[node]), label[node]] : [];

test("inverting reverses the path of each node that has a cost", () => {
  for (const tree of trees()) {
    const turned = inverted(tree, tree.own);
    for (let node = 1; node < 40; node++) {
      if (tree.own[node]) deepEqual(pathOf(turned, turned.moved[node]), pathOf(tree, node).reverse());
      else equal(turned.moved[node], -1);
    }
    equal(
      new Set(Array.from(turned.parent, (_, node) => pathOf(turned, node).join())).size,
      turned.parent.length,
    );
  }
});

test("pruning keeps the widest nodes as wide as they were", () => {
  for (const tree of trees()) {
    const total = totals(tree.parent, tree.own);
    const small = pruned({ ...tree, moved: tree.parent.map((_, node) => node) }, total, 10);
    const own = new Float64Array(small.parent.length);
    for (const [node, cost] of tree.own.entries()) own[small.moved[node]] += cost;
    const firstRow = tree.parent.filter((above) => above === 0).length;
    ok(own.length > firstRow && own.length <= 10 + firstRow);
    const widths = totals(small.parent, own).sort();
    deepEqual(widths.slice(-5), total.toSorted().slice(-5));
  }
});
