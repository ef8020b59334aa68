// Where to cut what does not fit the context. Half goes at a time, so that the next prompts begin alike and
// the server need not read them again.

const SHORTEST = 16; // characters

// The start of the newer half of the text after `start`, at a word if one is near. Null if too little is left.
export function laterHalf(text, start) {
  if (text.length - start < SHORTEST) return null;
  const middle = Math.ceil((start + text.length) / 2);
  const toSpace = text.slice(middle, middle + SHORTEST / 2 - 1).search(/\s/);
  return middle + (toSpace < 0 ? Number(/[\udc00-\udfff]/.test(text[middle])) : toSpace);
}

// The start of the newer half of the turns after `start`. Null if only the last is left.
export function laterTurns(messages, start) {
  const turns = [...messages.keys()].filter((index) => index > start && messages[index].role === "user");
  return turns[Math.floor((turns.length - 1) / 2)] ?? null;
}
