// The job that writes a chat's reply.

import { newMessage, plainMessage, systemMessages, withNewVersion } from "./conversation.js";
import { format } from "./formatting.js";
import { touch } from "./library.js";
import { modelOf } from "./models.js";
import { ALTERNATIVES } from "./running.js";
import { laterHalf, laterTurns } from "./shortening.js";
import { change, current, state } from "./store.js";

const windowOf = (card) => `${card?.id} ${card?.context_length}`;

// The index of the first message that the model was given for the latest of these replies.
export function firstSeen(messages) {
  const id = messages.findLast((each) => each.role === "assistant")?.seen?.from;
  return Math.max(
    0,
    messages.findIndex((each) => each.id === id),
  );
}

// Writes the message at `index`, or with `continues` more of it.
export class Reply {
  path = "v1/chat/completions";
  #conversation = current();
  #index;
  #begun; // the message that is continued
  #history;
  #start = 0; // of the history that the model is given
  #cut = 0; // characters that it is not given of the begun message
  #message;
  #marks;

  constructor(index, continues) {
    const { messages } = this.#conversation;
    this.#index = index;
    this.#history = messages.slice(0, index);
    this.#begun = continues ? messages[index] : null;
    this.replaces = continues ? index + 1 : index;
    // Another model, or a larger context, may have room for all of it again.
    const earlier = messages.slice(0, this.replaces);
    const seen = earlier.findLast((each) => each.role === "assistant")?.seen;
    if (seen?.window === windowOf(modelOf(this.#conversation))) this.#start = firstSeen(earlier);
    if (this.#begun?.ending === "context") this.shorten();
    const { content = "", reasoning = "", versions, isEdited } = this.#begun ?? {};
    this.#message = newMessage("assistant", content, { reasoning, versions, isEdited, ending: "unfinished" });
    this.#marks = [...(state.marks.get(this.#begun?.id) ?? [])];
  }

  request() {
    const messages = this.#history.slice(this.#start).map(plainMessage);
    if (this.#begun) {
      const { role, content, reasoning } = this.#begun;
      const rest = content ? { content: content.slice(this.#cut) } : { content, reasoning: reasoning.slice(this.#cut) };
      messages.push(plainMessage({ role, reasoning: this.#cut ? "" : reasoning, ...rest }));
    }
    return {
      messages: [...systemMessages(this.#conversation), ...messages],
      ...(messages.at(-1)?.role === "assistant" && { continue_final_message: Boolean(this.#begun) }),
      ...(state.settings.colour && { logprobs: true, top_logprobs: ALTERNATIVES }),
    };
  }

  shorten() {
    const start = laterTurns(this.#history, this.#start);
    const cut =
      start === null && this.#begun ? laterHalf(this.#begun.content || this.#begun.reasoning, this.#cut) : null;
    this.#start = start ?? this.#start;
    this.#cut = cut ?? this.#cut;
    return Boolean(start ?? cut);
  }

  write(run, { text, reasoning, score }) {
    const before = this.#message;
    if (text && score)
      this.#marks.push({ start: before.content.length, end: before.content.length + text.length, score });
    this.#message = { ...before, content: before.content + text, reasoning: before.reasoning + reasoning };
    if (run.hasWritten) this.#replace(run, this.#message, { isStreamed: true });
    else if ((text + reasoning).trim()) this.#place(run);
  }

  #place(run) {
    const { messages, layouts } = state.conversations.get(run.id);
    const card = state.models.find((each) => each.id === run.model);
    const seen = { from: this.#history[this.#start]?.id, window: windowOf(card) };
    const model = [...new Set([...(this.#begun?.model?.split(", ") ?? []), run.model])].join(", ");
    const message = { ...this.#message, model, seen };
    const placed = this.#begun ? messages.with(this.#index, message) : withNewVersion(messages, this.#index, [message]);
    this.#message = placed[this.#index];
    state.marks.set(message.id, this.#marks);
    Object.assign(run, { hasWritten: true, messageId: message.id });
    const layout = layouts[this.#begun?.id];
    touch(run.id, { messages: placed, ...(layout && { layouts: { ...layouts, [message.id]: layout } }) });
  }

  #replace(run, message, options) {
    change(run.id, { messages: state.conversations.get(run.id).messages.with(this.#index, message) }, options);
  }

  end(run, ending) {
    const { content } = this.#message;
    this.#replace(run, { ...this.#message, ending: ending ?? (content.trim() ? null : "unanswered") });
    format(run.id);
    return content.slice(this.#begun?.content.length ?? 0);
  }
}
