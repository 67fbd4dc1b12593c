// CRC-32, sixteen bytes at a step.

/** @type {Int32Array | undefined} */
let checksumTable;

function makeChecksumTable() {
  const table = new Int32Array(16 * 256);
  for (let byte = 0; byte < 256; byte++) {
    for (let bit = 0, sum = byte; bit < 16 * 8; bit++) {
      sum = (sum >>> 1) ^ (sum & 1 ? 0xedb88320 : 0);
      table[((bit >> 3) << 8) + byte] = sum;
    }
  }
  return table;
}

/** @param {Int32Array} table @param {number} row @param {number} word */
function checksumOfFour(table, row, word) {
  return (
    table[row + 768 + (word & 255)] ^
    table[row + 512 + ((word >>> 8) & 255)] ^
    table[row + 256 + ((word >>> 16) & 255)] ^
    table[row + (word >>> 24)]
  );
}

/** @param {Uint8Array} bytes @param {number} earlier The checksum of what came before. */
export function checksum(bytes, earlier) {
  checksumTable ??= makeChecksumTable();
  const [table, length] = [checksumTable, bytes.length];
  const words = new DataView(bytes.buffer, bytes.byteOffset, length);
  let [sum, at] = [~earlier, 0];
  for (; at + 16 <= length; at += 16) {
    sum =
      checksumOfFour(table, 2048, words.getInt32(at + 4, true)) ^
      checksumOfFour(table, 1024, words.getInt32(at + 8, true)) ^
      checksumOfFour(table, 0, words.getInt32(at + 12, true)) ^
      checksumOfFour(table, 3072, words.getInt32(at, true) ^ sum);
  }
  for (; at < length; at++) sum = (sum >>> 8) ^ table[(sum ^ bytes[at]) & 255];
  return ~sum;
}
