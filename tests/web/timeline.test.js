import { deepEqual, equal, ok } from "node:assert/strict";
import { test } from "node:test";
import { thinned } from "../../profviz/web/data/timeline-bars.js";
import { byId, frames, idsOf, isNested, isWork, some, sorted, start } from "./case.js";

const engine = await start();
const events = await engine.parts.current();
const placed = await engine.placed(events, "all");
const endOf = (event) => event.start_ns + event.dur_ns;

test("every event is one bar with its times, and no two bars of a row overlap", () => {
  const { id, start: starts, end, rowStarts, names, label } = placed.slices(events.where(() => true));
  deepEqual(sorted(id), idsOf(frames.events));
  for (const [bar, one] of id.entries()) {
    const event = byId.get(one);
    ok(starts[bar] === event.start_ns && end[bar] === endOf(event) && names[label[bar]] === event.name);
    ok(rowStarts.includes(bar) || starts[bar] >= end[bar - 1]);
  }
});

test("a search finds the events by name, but not hidden frames", async () => {
  for (const python of ["all", "none"]) {
    const rows = (await engine.placed(events, python)).matches((name, label) => label && name.includes("a"));
    const expected = frames.events.filter(
      ({ name, kind }) => name.includes("a") && (python === "all" || kind !== "python"),
    );
    deepEqual(
      Array.from(rows, (row) => events.columns.id[row]),
      idsOf(expected),
    );
  }
});

test("a range has the time in which each thread was in a span, and the device work inside it", () => {
  const lastNs = frames.events.reduce((last, event) => Math.max(last, endOf(event)), 0);
  for (const range of [
    [0, lastNs],
    [Math.round(lastNs / 7), Math.round(lastNs / 2)],
  ]) {
    const clip = (ns) => Math.max(range[0], Math.min(range[1], ns));
    const [reached, expected] = [new Map(), { host: 0, device: 0 }];
    for (const event of frames.events) {
      if (isWork(event)) expected.device += clip(endOf(event)) - clip(event.start_ns);
      if (!isNested(event)) continue;
      const lane = [event.worker, event.process, event.thread].join();
      const fromNs = Math.max(reached.get(lane) ?? 0, clip(event.start_ns));
      reached.set(lane, Math.max(fromNs, clip(endOf(event))));
      expected.host += reached.get(lane) - fromNs;
    }
    const { host, device } = placed.totals(range);
    deepEqual({ host: host.totalNs, device: device.totalNs }, expected);
  }
});

test("over the whole trace, a range's costliest names have the self time of their events", () => {
  if (frames.events.at(-1).id !== frames.events.length - 1) return;
  const { names, ns } = placed.totals([-1, 2 ** 52]).host;
  for (const [at, key] of names.entries()) {
    const own = frames.events.filter((event) => isNested(event) && event.key === key);
    equal(
      ns[at],
      own.reduce((all, event) => all + event.self_ns, 0),
    );
  }
});

test("a kernel has an arrow from its launch, and a backward node one from its forward op", () => {
  const launched = frames.events.filter((event) => isWork(event) && event.cause_id >= 0);
  const pairs = [
    ...some(launched).map(({ cause_id: tail, id }) => [tail, id]),
    ...some(frames.links.filter((link) => byId.has(link.forward_id))).map((link) => [
      link.forward_id,
      link.backward_id,
    ]),
  ];
  for (const [tail, head] of pairs.map((ids) => ids.map((id) => byId.get(id)))) {
    const { tailNs, headNs, place } = placed.arrows(events.rowsOf([head.id]));
    ok(tailNs.some((ns, arrow) => ns === tail.start_ns && headNs[arrow] === head.start_ns));
    deepEqual([place.startNs, place.endNs], [head.start_ns, endOf(head)]);
  }
});

test("a thinned row keeps every wide bar, and leaves no bar further than a cell from a kept one", () => {
  const all = placed.slices(events.where(() => true));
  const cellNs = all.end.reduce((last, ns) => Math.max(last, ns)) / 2;
  const kept = new Set(thinned(all, cellNs).source);
  equal(thinned(all, Infinity).id.length, new Set(all.rowStarts).size - 1);
  let lastKept = -1;
  for (const bar of all.id.keys()) {
    if (kept.has(bar)) lastKept = bar;
    else ok(!all.rowStarts.includes(bar) && all.end[bar] - all.end[lastKept] < cellNs);
  }
});

test("a thinned row covers all the time that its bars did", () => {
  const all = placed.slices(events.where(() => true));
  const { source, end } = thinned(all, all.end.reduce((last, ns) => Math.max(last, ns)) / 2);
  let kept = -1;
  for (const bar of all.id.keys()) {
    if (source[kept + 1] === bar) kept += 1;
    ok(all.end[bar] <= end[kept]);
  }
});
