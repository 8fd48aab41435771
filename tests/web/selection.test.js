import { deepEqual, equal, ok } from "node:assert/strict";
import { test } from "node:test";
import { linkedNodes, linksInStep } from "../../profviz/web/data/links.js";
import { describe } from "../../profviz/web/data/selection-details.js";
import { formatNs } from "../../profviz/web/ui/format.js";
import { byId, frames, idsOf, isWork, selected, some, sorted, start, sum } from "./case.js";

const engine = await start();
const links = frames.links.filter((link) => byId.has(link.forward_id));
const details = () => describe(engine.selection.events, engine.selection.rows, engine.info.hasDevice);
const factsOf = () => Object.fromEntries(details().facts.map(({ title, text }) => [title, text]));

async function related(id, relation) {
  await engine.select({ by: "events", ids: [id] });
  return selected(engine, { by: "related", relation });
}

test("the pane says of one event what its row says", async () => {
  for (const event of some(frames.events, 40)) {
    await engine.select({ by: "events", ids: [event.id] });
    const [times, facts] = [Object.fromEntries(details().times), factsOf()];
    equal(details().name, event.name);
    equal(times.Duration, formatNs(event.dur_ns));
    // An op call shows the op table's self time, which a separate test below checks.
    if (event.kind === "python") equal(times.Self, formatNs(event.self_ns));
    // A step's mark also has what other threads launched in that step, which a browser test checks.
    if (event.device === "cpu" && engine.info.hasDevice && !event.name.startsWith("ProfilerStep"))
      equal(times.Device, formatNs(event.device_ns));
    deepEqual(
      [facts.Module, facts.Shapes, facts.Category, facts.Phase, facts.Kind, facts.Step, facts["Event id"]],
      [event.module, event.shapes, event.category, event.phase, event.kind, event.step, event.id].map(
        (value) => (value === null || value === -1 ? undefined : String(value)),
      ),
    );
    if (event.line >= 0) ok(facts.Source.includes(`:${event.line},`));
  }
});

test("the stack is the chain of parents, with library frames folded", async () => {
  for (const event of some(frames.events.filter(({ device, depth }) => device === "cpu" && depth < 40))) {
    await engine.select({ by: "events", ids: [event.id] });
    const chain = [];
    for (let above = byId.get(event.parent_id); above; above = byId.get(above.parent_id)) chain.push(above);
    const { stack } = details();
    equal(stack.map(({ name }) => name).join("\n"), chain.map(({ name }) => name).join("\n"));
    const caller = stack.filter(({ id }) => id !== null).slice(0, 1);
    deepEqual(await related(event.id, "parent"), idsOf(caller));
  }
});

test("the arguments are those of trace.args, to the last digit", async () => {
  for (const [id, expected] of frames.arguments) {
    await engine.select({ by: "events", ids: [id] });
    const shown = Object.fromEntries(await engine.selectedArguments());
    deepEqual(Object.keys(shown).sort(), Object.keys(expected).sort());
    for (const [key, json] of Object.entries(expected)) {
      const text = json.startsWith('"') ? JSON.parse(json) : json.replace(/\.0\b/g, "");
      if (text.length <= 400) equal(shown[key], text);
    }
  }
});

test("a row of ops() or kernels() selects its calls", async () => {
  for (const { key, calls, total_ns: totalNs, self_ns: selfNs } of some(frames.ops)) {
    const rows = (await selected(engine, { by: "op", key, device: false })).map((id) => byId.get(id));
    deepEqual([rows.length, sum(rows, "dur_ns"), engine.selectedOps(false)], [calls, totalNs, [key]]);
    equal(Object.fromEntries(details().times).Self, formatNs(selfNs));
    equal(
      (await engine.histogram(key, false)).counts.reduce((all, count) => all + count),
      calls,
    );
  }
  for (const { name, calls, total_ns: totalNs } of some(frames.kernels)) {
    equal((await selected(engine, { by: "op", key: name, device: true })).length, calls);
    equal(details().times[0][1], formatNs(totalNs));
    const longest = Math.max(...[...engine.selection.ids].map((id) => byId.get(id).dur_ns));
    const [slowest] = await selected(engine, { by: "related", relation: "slowest" });
    equal(byId.get(slowest)?.dur_ns, calls > 1 ? longest : undefined);
  }
});

test("nested events count once in a total", async () => {
  const events = frames.events.filter((event) => event.device === "cpu");
  await engine.select({ by: "events", ids: idsOf(events) });
  equal(
    details().times[0][1],
    formatNs(
      sum(
        events.filter((event) => event.parent_id < 0),
        "dur_ns",
      ),
    ),
  );
});

test("an event's device work is that of select(under=), and a kernel leads back to its launch", async () => {
  for (const [id, under] of frames.under) {
    const expected = under.filter((one) => one !== id && isWork(byId.get(one)));
    deepEqual(await related(id, "kernels"), expected);
  }
  for (const kernel of some(frames.events.filter((event) => isWork(event) && event.cause_id >= 0)))
    deepEqual(await related(kernel.id, "launch"), [kernel.cause_id]);
});

test("a callback leads to its cause, and back", async () => {
  for (const event of frames.events.filter((one) => one.device === "cpu" && one.cause_id >= 0)) {
    deepEqual(await related(event.id, "cause"), [event.cause_id]);
    ok(
      (await related(event.cause_id, /callback#/.test(event.name) ? "callback" : "remote")).includes(
        event.id,
      ),
    );
  }
});

test("the two ends of a row of links() lead to each other", async () => {
  for (const link of some(links)) {
    ok((await related(link.backward_id, "forward")).includes(link.forward_id));
    ok((await related(link.forward_id, "backward")).includes(link.backward_id));
    const outer = link.wrapper_id >= 0 ? link.wrapper_id : link.backward_id;
    deepEqual(await selected(engine, { by: "links", ids: [link.backward_id] }), [link.forward_id, outer]);
    ok(linkedNodes(engine.selection.events, engine.selection.rows).ids.includes(link.backward_id));
    const calls = (await related(link.backward_id, "module")).map((id) => byId.get(id).module);
    deepEqual(calls, link.module === null ? [] : [link.module]);
  }
});

test("the links of a step are its rows of links()", async () => {
  for (const { step } of frames.steps) {
    const expected = frames.links.filter((link) => link.step === step && link.phase !== "compile");
    const { backwardId, backwardNs } = linksInStep(await engine.store.get("links"), step);
    deepEqual(sorted(backwardId), sorted(expected.map((link) => link.backward_id)));
    equal(
      backwardNs.host.reduce((all, ns) => all + ns, 0),
      sum(expected, "backward_ns"),
    );
  }
});

test("a module's bar selects only its own work, and a later click overtakes one that is under way", async () => {
  const { modules } = await engine.store.get("overview");
  for (const [item, members] of modules.members.entries()) {
    const ids = await selected(engine, { by: "evidence", path: ["overview", "modules"], item });
    ok(
      ids.length && ids.every((id) => members.some((names) => names.split("\n")[0] === byId.get(id).module)),
    );
  }
  const [first, last] = [frames.events[0].id, frames.events.at(-1).id];
  const taken = await Promise.all([first, last].map((id) => engine.select({ by: "events", ids: [id] })));
  deepEqual([taken, [...engine.selection.ids]], [[false, true], [last]]);
});
