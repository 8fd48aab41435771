/** @type {import("../explorer.js").Parts} */
export const COUNTS_PARTS = { tabs: {} };
