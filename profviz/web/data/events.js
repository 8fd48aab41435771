// The embedded events, and the ways from some to others. analysis/relations.py is its twin, under a parity test.

import { firstAtLeast } from "../canvas/bars.js";
import { BACKWARD } from "../codes.js";

/** @import { TraceData } from "./types.js" */

/** The bits of `flags`, in the order that views/report/trace_data.py sets them. */
export const [HOST, NESTED, WORK, MODULE_CALL, CALL, OP_LIKE, USER_VISIBLE, UNMEASURED, FALLBACK] =
  Array.from({ length: 9 }, (_, bit) => 1 << bit);

/**
 * Sorted, without repeats and without -1.
 * @param {number[]} rows
 */
export const distinct = (rows) =>
  [...new Set(rows)].filter((row) => row >= 0).sort((one, other) => one - other);

export class Events {
  /** @param {TraceData} data */
  constructor({ events, linkRows }) {
    this.columns = events;
    this.size = events.id.length;
    const rowsOf = (/** @type {Int32Array} */ column) => column.map((back, row) => (back ? row - back : -1));
    this.parent = rowsOf(events.parent);
    this.cause = rowsOf(events.cause);
    this.op = rowsOf(events.op);
    this.endNs = events.startNs.map((startNs, row) => startNs + events.durNs[row]);
    this.selfNs = events.durNs.map((durNs, row) => durNs + events.selfRestNs[row]);
    for (const [row, above] of this.parent.entries()) if (above >= 0) this.selfNs[above] -= events.durNs[row];
    const { forward, node, wrapper, remark } = linkRows;
    this.allLinks = Array.from(node, (row, link) => {
      return {
        forward: forward[link],
        node: row,
        outer: wrapper[link] >= 0 ? wrapper[link] : row,
        remark: remark[link],
      };
    });
    this.links = this.allLinks.filter((link) => link.forward >= 0);
  }

  /**
   * @param {number} row
   * @param {number} flag
   */
  is(row, flag) {
    return (this.columns.flags[row] & flag) !== 0;
  }

  /** @param {(row: number) => unknown} test */
  where(test) {
    const rows = [];
    for (let row = 0; row < this.size; row++) if (test(row)) rows.push(row);
    return rows;
  }

  /** @param {number} id */
  rowOf(id) {
    const row = firstAtLeast(this.columns.id, id);
    return this.columns.id[row] === id ? row : -1;
  }

  /**
   * @param {number} row
   * @param {"name" | "key"} which
   */
  text(row, which) {
    const { name, key } = this.columns;
    const index = which === "name" ? name.index[row] : key.index[name.index[row]];
    return { name: this.columns[which].names[index], label: this.columns[which].labels[index] };
  }

  /**
   * The rows and all that they hold.
   * @param {number[]} rows
   */
  inside(rows) {
    const found = new Uint8Array(this.size);
    for (const row of rows) found[row] = 1;
    for (let row = rows[0] ?? this.size; row < this.size; row++) found[row] ||= found[this.parent[row]];
    return found;
  }

  /** @param {number[]} rows */
  outermost(rows) {
    const inside = this.inside(rows);
    return rows.filter((row) => !inside[this.parent[row]]);
  }

  /** @param {number[]} rows */
  onHost(rows) {
    return distinct(rows.map((row) => (this.is(row, HOST) ? row : this.cause[row])));
  }

  /** @param {number[]} rows */
  effects(rows) {
    const inside = this.inside(rows);
    return this.where((row) => this.is(row, WORK | HOST) && inside[this.cause[row]]);
  }

  /**
   * The links whose end the rows hold, or is the closest one around a row.
   * @param {number[]} rows
   * @param {"forward" | "outer"} end
   */
  touching(rows, end) {
    const [hosts, ends] = [this.onHost(rows), new Set(this.links.map((link) => link[end]))];
    const touched = this.inside(hosts);
    for (const row of this.#closest(hosts, (above) => ends.has(above))) touched[row] = 1;
    return this.links.filter((link) => touched[link[end]]);
  }

  /** @param {number[]} rows */
  linksOf(rows) {
    const found = new Set([...this.touching(rows, "forward"), ...this.touching(rows, "outer")]);
    return this.links.filter((link) => found.has(link));
  }

  /**
   * The outermost spans of a module's work: its calls, and its backward nodes.
   * @param {string} path
   */
  ofModule(path) {
    const { module, phase } = this.columns;
    const within = module.names.map((name) => `${name}.`.startsWith(`${path}.`));
    const isWork = (/** @type {number} */ row) => this.is(row, MODULE_CALL) || phase[row] === BACKWARD;
    return this.outermost(
      this.where((row) => within[module.index[row]] && this.is(row, NESTED) && isWork(row)),
    );
  }

  /**
   * @param {number[]} rows
   * @param {string} relation
   */
  follow(rows, relation) {
    const { durNs } = this.columns;
    if (relation === "slowest") {
      return rows.length > 1
        ? [rows.reduce((slowest, row) => (durNs[row] > durNs[slowest] ? row : slowest))]
        : [];
    }
    const own = new Set(rows);
    return distinct(this.#related(rows, relation)).filter((row) => !own.has(row));
  }

  /**
   * @param {number[]} rows
   * @param {string} relation
   * @returns {number[]}
   */
  #related(rows, relation) {
    const hosts = rows.filter((row) => this.is(row, HOST));
    if (relation === "op") return rows.map((row) => this.op[row]);
    if (relation === "parent") {
      const parents = rows.map((row) => this.parent[row]);
      return this.#closest(parents, (row) => this.is(row, USER_VISIBLE));
    }
    if (relation === "forward") return this.touching(rows, "outer").map((link) => link.forward);
    if (relation === "backward") return this.touching(rows, "forward").map((link) => link.node);
    if (relation === "kernels") return this.effects(rows).filter((row) => this.is(row, WORK));
    if (relation === "caused") return this.effects(rows).filter((row) => this.is(row, HOST));
    if (relation === "launch") return rows.filter((row) => !this.is(row, HOST)).map((row) => this.cause[row]);
    if (relation === "cause")
      return this.#closest(hosts, (row) => this.cause[row] >= 0).map((row) => this.cause[row]);
    const { index } = this.columns.module;
    const modules = new Set(rows.map((row) => index[row]));
    const origins = [...this.onHost(rows), ...this.#related(rows, "forward")];
    return this.#closest(origins, (row) => this.is(row, MODULE_CALL)).filter((row) =>
      modules.has(index[row]),
    );
  }

  /**
   * @param {number[]} rows
   * @param {(row: number) => boolean} test
   */
  #closest(rows, test) {
    const found = rows.map((row) => {
      let above = row;
      while (above >= 0 && !test(above)) above = this.parent[above];
      return above;
    });
    return distinct(found);
  }
}
