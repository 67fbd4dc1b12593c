// CRC-32, sixteen bytes at a step.

// As a constant, it needs no checks of its bounds.
const SUMS = new Int32Array(16 * 256);
for (let byte = 0; byte < 256; byte++) {
  for (let bit = 0, sum = byte; bit < 16 * 8; bit++) {
    sum = (sum >>> 1) ^ (sum & 1 ? 0xedb88320 : 0);
    SUMS[((bit >> 3) << 8) + byte] = sum;
  }
}

/** @param {number} row @param {number} word */
function checksumOfFour(row, word) {
  return (
    SUMS[row + 768 + (word & 255)] ^
    SUMS[row + 512 + ((word >>> 8) & 255)] ^
    SUMS[row + 256 + ((word >>> 16) & 255)] ^
    SUMS[row + (word >>> 24)]
  );
}

/** @param {DataView} words @param {number} end @param {number} sum */
function checksumOfSteps(words, end, sum) {
  for (let at = 0; at < end; at += 16) {
    sum =
      checksumOfFour(2048, words.getInt32(at + 4, true)) ^
      checksumOfFour(1024, words.getInt32(at + 8, true)) ^
      checksumOfFour(0, words.getInt32(at + 12, true)) ^
      checksumOfFour(3072, words.getInt32(at, true) ^ sum);
  }
  return sum;
}

/** @param {Uint8Array} bytes @param {number} earlier The checksum of what came before. */
export function checksum(bytes, earlier) {
  const words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const whole = bytes.length - (bytes.length % 16);
  let sum = checksumOfSteps(words, whole, ~earlier);
  for (const byte of bytes.subarray(whole)) sum = (sum >>> 8) ^ SUMS[(sum ^ byte) & 255];
  return ~sum;
}
