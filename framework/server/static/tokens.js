// Shows generated text token by token, each with the probabilities behind it.

import { $, element } from "./dom.js";

const scores = new WeakMap();

// An event's text and score, from either of the API's two forms.
export function readChoice({ text, delta, logprobs }) {
  const chat = logprobs?.content?.[0];
  const score = chat
    ? { ...chat, others: chat.top_logprobs.map((each) => [each.token, each.logprob]) }
    : logprobs && {
        token: logprobs.tokens[0],
        logprob: logprobs.token_logprobs[0],
        others: Object.entries(logprobs.top_logprobs[0]).sort((a, b) => b[1] - a[1]),
      };
  return { text: text ?? delta.content ?? "", reasoning: delta?.reasoning_content, score };
}

export class Writer {
  text = "";
  reasoning = "";
  #fold = null; // holds the reasoning
  #root;
  #target;
  #findsCode;
  #line = []; // the spans since the last line break
  #weakest = null; // of the tokens whose text is still held back

  constructor(root, findsCode) {
    this.#root = this.#target = root;
    this.#findsCode = findsCode;
  }

  #addReasoning(text) {
    if (!this.#fold) {
      this.#fold = element("details", "reasoning");
      this.#fold.append(element("summary", "", "Reasoning"));
      this.#root.prepend(this.#fold);
    }
    this.#fold.append(text);
    this.reasoning += text;
    this.#weakest = null;
  }

  add({ text, reasoning, score }) {
    if (score && !(this.#weakest?.logprob < score.logprob)) this.#weakest = score;
    if (reasoning) this.#addReasoning(reasoning);
    if (!text) return;
    this.text += text;
    // In parts that end with their line, and without colour on the space before a word.
    for (const part of text.match(/^ +|[^\n]*\n|[^\n]+/g)) {
      const span = element("span", "", part);
      if (this.#weakest && part.trim()) {
        span.className = "token";
        span.style.setProperty("--doubt", (1 - Math.exp(this.#weakest.logprob / 2)).toFixed(2));
        scores.set(span, this.#weakest);
      }
      this.#target.append(span);
      this.#line.push(span);
      if (part.endsWith("\n")) this.endLine();
    }
    this.#weakest = null;
  }

  // A line of three backticks opens or closes a block of code.
  endLine() {
    const line = this.#line.splice(0);
    if (!this.#findsCode || !/^\s*```[\w+#-]*\s*$/.test(line.map((span) => span.textContent).join(""))) return;
    for (const span of line) span.className = "fence";
    this.#target = this.#target === this.#root ? this.#root.appendChild(element("div", "code")) : this.#root;
  }
}

function showOdds({ target }) {
  const score = document.body.classList.contains("coloured") && scores.get(target);
  const odds = $("odds");
  odds.hidden = !score;
  if (!score) return;
  const listed = score.others.some(([token]) => token === score.token);
  const rows = [...score.others, ...(listed ? [] : [[score.token, score.logprob]])].map(([token, logprob]) => {
    const row = element("div", token === score.token ? "chosen" : "");
    const share = `${(100 * Math.exp(logprob)).toFixed(1)}%`;
    row.style.setProperty("--share", share);
    row.append(element("span", "", token.replaceAll("\n", "↵").replaceAll(" ", "·")), element("span", "", share));
    return row;
  });
  odds.replaceChildren(...rows);
  const box = target.getBoundingClientRect();
  const below = box.bottom + odds.offsetHeight + 16 < innerHeight;
  odds.style.left = `${Math.max(8, Math.min(box.left, innerWidth - odds.offsetWidth - 8))}px`;
  odds.style.top = `${below ? box.bottom + 6 : box.top - odds.offsetHeight - 6}px`;
}

document.addEventListener("pointerover", showOdds);
$("scroller").addEventListener("scroll", showOdds);
