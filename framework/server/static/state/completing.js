// What the user does in Complete.

import { touch } from "./library.js";
import { ALTERNATIVES, generate, mayStart } from "./running.js";
import { laterHalf } from "./shortening.js";
import { change, current, notify, state } from "./store.js";

// The latest continuation of the open text, until that is edited.
export function latest() {
  const { id, text } = current();
  const continuation = state.continuations.get(id);
  return continuation?.text === text ? continuation : null;
}

const marksBefore = (id, end) => (state.marks.get(id) ?? []).filter((mark) => mark.end <= end);

class Continuation {
  path = "v1/completions";
  #original = current().text;
  #prompt;
  #text;
  #cut = 0; // characters that the model is not given

  constructor(prompt) {
    this.#prompt = this.#text = prompt;
    const before = state.continuations.get(state.currentId);
    if (before?.model === current().model && prompt.startsWith(before.unseen) && prompt !== before.unseen) {
      this.#cut = before.unseen.length;
    }
    if (latest()?.ending === "context" && prompt === this.#original) this.shorten();
  }

  request() {
    return { prompt: this.#prompt.slice(this.#cut), ...(state.settings.colour && { logprobs: ALTERNATIVES }) };
  }

  shorten() {
    const cut = laterHalf(this.#prompt, this.#cut);
    this.#cut = cut ?? this.#cut;
    return cut !== null;
  }

  write(run, { text, score }) {
    if (!run.hasWritten) state.marks.set(run.id, marksBefore(run.id, this.#prompt.length));
    run.hasWritten = true;
    const start = this.#text.length;
    this.#text += text.replaceAll("\r", ""); // a text field cannot hold one
    if (score) state.marks.get(run.id).push({ start, end: this.#text.length, score });
    touch(run.id, { text: this.#text }, { isStreamed: true });
  }

  end({ id, model: writer }, ending) {
    const [prompt, text, original] = [this.#prompt, this.#text, this.#original];
    const { model } = state.conversations.get(id);
    const before = state.continuations.get(id);
    state.continuations.set(id, { prompt, text, ending, model, writer, unseen: prompt.slice(0, this.#cut) });
    const restore = () => {
      state.marks.set(id, marksBefore(id, prompt.length));
      state.continuations.set(id, before);
      change(id, { text: original });
    };
    const isUnchanged = () => !state.runs.has(id) && state.conversations.get(id)?.text === text;
    if (original !== prompt && original !== text) notify("The continuation was replaced.", restore, isUnchanged);
    return text.slice(prompt.length);
  }
}

function go(prompt) {
  const { text } = current();
  if (mayStart()) generate(new Continuation(prompt), () => go(current().text === text ? prompt : current().text));
}

export const continueText = () => go(current().text);

export function retry() {
  const again = state.outcomes.get(state.currentId)?.again;
  if (again) again();
  else if (latest()) go(latest().prompt);
}

// A probability holds only for the text that came before its token, so all from the edit on are dropped.
export function setText(text, caret) {
  const { id, text: before } = current();
  const latestStart = caret - Math.max(0, text.length - before.length);
  let start = 0;
  while (start < latestStart && text[start] === before[start]) start++;
  state.marks.set(id, marksBefore(id, start));
  touch(id, { text });
}
