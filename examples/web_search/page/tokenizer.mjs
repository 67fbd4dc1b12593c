// BERT's tokenizer for lower-case text: words, cut into the longest pieces that it knows.

const LONGEST_WORD = 100;
const CHINESE = "\\u3400-\\u4dbf\\u4e00-\\u9fff\\uf900-\\ufaff\\u{20000}-\\u{2fa1f}";
const ALONE = new RegExp(`[\\p{P}!-/:-@[-\`{-~${CHINESE}]`, "gu");

function words(text) {
  const visible = text.replace(/[\t\n\r]/g, " ").replace(/[\p{C}\ufffd]/gu, "");
  const plain = visible.normalize("NFD").replace(/\p{Mn}/gu, "");
  const lowered = [...plain].map((letter) => letter.toLowerCase()).join("");
  return lowered.replace(ALONE, " $& ").match(/\S+/g) ?? [];
}

export function tokenizer(tokens, most) {
  const ids = new Map(tokens.map((token, id) => [token, id]));

  function pieces(word) {
    const [letters, found] = [[...word], []];
    if (letters.length > LONGEST_WORD) return [ids.get("[UNK]")];
    for (let start = 0, end = letters.length; start < letters.length; ) {
      const id = ids.get((start ? "##" : "") + letters.slice(start, end).join(""));
      if (id !== undefined) {
        found.push(id);
        [start, end] = [end, letters.length];
      } else if (--end === start) {
        return [ids.get("[UNK]")];
      }
    }
    return found;
  }

  return (text) => {
    const inner = words(text).slice(0, most).flatMap(pieces);
    return [ids.get("[CLS]"), ...inner.slice(0, most - 2), ids.get("[SEP]")];
  };
}
