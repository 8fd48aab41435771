// The data source of a notebook: numbered requests to the kernel. views/explorer/wire.py writes the answers.

/** @import { Source } from "../types.js" */

/**
 * The part of anywidget's model that is used.
 * @typedef {object} Model
 * @property {(name: string) => any} get
 * @property {(message: unknown) => void} send
 * @property {(event: string, listener: (message: any, buffers: DataView[]) => void) => void} on
 * @property {(event: string, listener: (message: any, buffers: DataView[]) => void) => void} off
 */

const ARRAYS = { uint8: Uint8Array, int8: Int8Array, int32: Int32Array, float64: Float64Array };

/**
 * Put the arrays into an answer.
 * @param {any} value
 * @param {(Type: any, index: number) => ArrayBufferView} arrayOf
 * @returns {any}
 */
export function decode(value, arrayOf) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map((item) => decode(item, arrayOf));
  if ("$array" in value)
    return arrayOf(ARRAYS[/** @type {keyof typeof ARRAYS} */ (value.$array)], value.buffer);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, decode(item, arrayOf)]));
}

/**
 * @param {Model} model
 * @param {AbortSignal} signal
 * @returns {Source}
 */
export function kernelSource(model, signal) {
  // Every view of a widget, in every browser tab, hears every answer.
  const prefix = Math.random().toString(36).slice(2);
  let count = 0;
  /** @type {Map<string, { resolve: (answer: any) => void, reject: (error: Error) => void }>} */
  const pending = new Map();
  /** @type {(() => void)[]} */
  const listeners = [];

  /** @type {(message: any, buffers: DataView[]) => void} */
  const receive = (message, buffers) => {
    if (message.event === "selection") for (const listener of listeners) listener();
    const request = pending.get(message.request);
    pending.delete(message.request);
    if (message.error) return request?.reject(new Error(message.error));
    request?.resolve(
      decode(message.answer, (Type, index) => {
        // A buffer may start at any byte of its message, and typed arrays must be aligned.
        const { buffer, byteOffset, byteLength } = buffers[index];
        return new Type(buffer.slice(byteOffset, byteOffset + byteLength));
      }),
    );
  };
  model.on("msg:custom", receive);
  signal.addEventListener("abort", () => {
    model.off("msg:custom", receive);
    try {
      model.send({ event: "removed" });
    } catch {
      // The kernel is gone, and its memory with it.
    }
  });

  return {
    ask: (query, params) =>
      new Promise((resolve, reject) => {
        const request = `${prefix}-${count++}`;
        pending.set(request, { resolve, reject });
        model.send({ request, query, params });
      }),
    onSelection: (listener) => listeners.push(listener),
  };
}
