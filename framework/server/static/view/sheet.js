// The text of Complete. It is a plain field, so what is typed is what is sent, in every browser. The colours are
// on a copy that lies under it, and gives it its height.

import { setText } from "../state/completing.js";
import { state } from "../state/store.js";
import { $, directionOf, set } from "./dom.js";
import { coloured } from "./tokens.js";

const [field, underlay] = [$("sheet"), $("underlay")];
let drawn = { id: null, text: "", marks: null };

export function drawSheet({ id, text }) {
  const marks = state.marks.get(id);
  set(field, { readOnly: state.runs.has(id) });
  if (id === drawn.id && text === drawn.text && marks === drawn.marks) return;
  const hasGrown = id === drawn.id && marks === drawn.marks && text.startsWith(drawn.text);
  if (hasGrown) underlay.append(coloured(text.slice(drawn.text.length), drawn.text.length, marks));
  else underlay.replaceChildren(coloured(text, 0, marks));
  set(field, { value: text });
  for (const each of [field, underlay]) set(each, { dir: directionOf(text) });
  drawn = { id, text, marks };
}

field.oninput = () => setText(field.value, field.selectionEnd);
