// The host of a view that has all its tables with it.

/** @import { Name } from "../data/types.js" */
/** @import { Host, State } from "../types.js" */

/** @implements {Host} */
export class EmbeddedHost {
  /**
   * @param {Record<string, unknown>} tables By their names, as JSON.
   * @param {(state: State) => void} [keepState]
   */
  constructor(tables, keepState = () => {}) {
    // Python spaces and escapes its JSON differently.
    this.tables = new Map(
      Object.entries(tables).map(([key, table]) => [JSON.stringify(JSON.parse(key)), table]),
    );
    this.keepState = keepState;
  }

  /**
   * @param {Name} name
   * @returns {Promise<any>}
   */
  async get(...name) {
    const table = this.tables.get(JSON.stringify(name));
    if (table === undefined) throw new Error("This page does not hold that view.");
    return table;
  }

  holdAll = async () => true;
  whyWaiting = () => "";
  drop() {}
  shareSelection() {}
  onSelection() {}
}
