// Reads what views/report/packing.py writes.

import { decode } from "../hosts/kernel-source.js";

/** @param {string} text Gzipped bytes in base64. */
export function inflate(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

/** @param {string} text */
export async function unpack(text) {
  const content = await inflate(text).arrayBuffer();
  let at = 4 + new DataView(content).getUint32(0, true);
  const { value, arrays } = JSON.parse(new TextDecoder().decode(new Uint8Array(content, 4, at - 4)));
  // Arrays are met in the order in which they were written.
  return decode(value, (Type, index) => {
    const [length, planes, isDifferences] = arrays[index];
    const bytes = new Uint8Array(content, at, length * (planes || Type.BYTES_PER_ELEMENT));
    at += bytes.length;
    if (planes === 0) return new Type(bytes.slice().buffer);
    const array = new Type(length);
    let last = 0;
    for (let item = 0; item < length; item++) {
      let folded = 0;
      for (let plane = planes - 1; plane >= 0; plane--) folded = folded * 256 + bytes[plane * length + item];
      last = (isDifferences ? last : 0) + (folded % 2 ? -(folded + 1) / 2 : folded / 2);
      array[item] = last;
    }
    return array;
  });
}
