// Colours generated text by the probabilities of its tokens, and shows those under the pointer.

import { state } from "../state/store.js";
import { $, element } from "./dom.js";

const scores = new WeakMap();

function firstEndingAfter(marks, place) {
  let [low, high] = [0, marks.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (marks[middle].end > place) high = middle;
    else low = middle + 1;
  }
  return low;
}

// `text` stands at `place` in what the marks are about.
export function coloured(text, place, marks = []) {
  const fragment = new DocumentFragment();
  let done = 0;
  for (let index = firstEndingAfter(marks, place); marks[index]?.start < place + text.length; index++) {
    const { start, end, score } = marks[index];
    const stop = Math.min(end - place, text.length);
    const word = text.slice(Math.max(start - place, 0), stop).trimStart(); // the space before it has no colour
    if (!word) continue;
    const span = element("span", { className: "token" }, word);
    span.style.setProperty("--doubt", (1 - Math.exp(score.logprob / 2)).toFixed(2));
    scores.set(span, score);
    if (stop - word.length > done) fragment.append(text.slice(done, stop - word.length));
    fragment.append(span);
    done = stop;
  }
  if (done < text.length) fragment.append(text.slice(done));
  return fragment;
}

function row([token, logprob], isChosen) {
  const share = `${(100 * Math.exp(logprob)).toFixed(1)}%`;
  const label = element("span", { dir: "auto" }, token.replaceAll("\n", "↵").replaceAll(" ", "·"));
  const made = element("div", { className: isChosen ? "chosen" : "" }, label, element("span", {}, share));
  made.style.setProperty("--share", share);
  return made;
}

const hideOdds = () => ($("odds").hidden = true);

// In Complete, the tokens lie under the field.
function showOdds({ clientX, clientY, buttons, type }) {
  const isSelecting = type === "pointermove" && buttons;
  const target = document
    .elementsFromPoint(clientX, clientY)
    .slice(0, 2)
    .find((each) => scores.has(each));
  if (!target || isSelecting || !state.settings.colour) return void hideOdds();
  const { token, logprob, others } = scores.get(target);
  const listed = others.some(([other]) => other === token) ? others : [...others, [token, logprob]];
  const odds = $("odds");
  odds.hidden = false;
  odds.replaceChildren(...listed.map((each) => row(each, each[0] === token)));
  const box = target.getBoundingClientRect();
  const below = box.bottom + odds.offsetHeight + 16 < innerHeight;
  odds.style.left = `${Math.max(8, Math.min(box.left, innerWidth - odds.offsetWidth - 8))}px`;
  odds.style.top = `${below ? box.bottom + 6 : box.top - odds.offsetHeight - 6}px`;
}

for (const type of ["pointermove", "pointerdown"]) document.addEventListener(type, showOdds);
document.addEventListener("keydown", hideOdds);
$("scroller").addEventListener("scroll", hideOdds);
