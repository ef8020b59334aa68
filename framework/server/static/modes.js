// The two ways to use a model. `begin` gives a request and its writer, or nothing if there is nothing to ask.

import { $, element, recall, remember } from "./dom.js";
import { systemMessage } from "./settings.js";
import { Writer } from "./tokens.js";

const ALTERNATIVES = 5;

export function setInput(text) {
  const input = $("input");
  if (input.value !== text) input.value = text;
  input.style.height = "auto";
  if (text) input.style.height = `${input.scrollHeight}px`;
}

export class Chat {
  action = "Send";
  #messages = [];

  constructor() {
    for (const { role, content, reasoning_content } of recall("sessionStorage", "chat", [])) {
      const writer = this.#add(role, content, reasoning_content);
      writer.add({ text: content, reasoning: reasoning_content });
      writer.endLine();
    }
  }

  get canRetry() {
    return this.#messages.length > 0;
  }

  get text() {
    return this.#messages.at(-1)?.content ?? "";
  }

  #add(role, content, reasoning_content) {
    this.#messages.push({ role, content, reasoning_content });
    return new Writer($("messages").appendChild(element("div", `message ${role}`)), role === "assistant");
  }

  #pop() {
    $("messages").lastChild.remove();
    return this.#messages.pop().content;
  }

  begin(again) {
    const text = $("input").value.trim();
    if (again) {
      this.#pop();
    } else if (text) {
      this.#add("user", text).add({ text });
      setInput("");
    } else {
      return null;
    }
    const system = systemMessage() ? [{ role: "system", content: systemMessage() }] : [];
    const request = { messages: [...system, ...this.#messages], logprobs: true, top_logprobs: ALTERNATIVES };
    const writer = this.#add("assistant", "");
    $("messages").lastChild.classList.add("writing");
    return { path: "v1/chat/completions", request, writer };
  }

  end({ text, reasoning }) {
    $("messages").lastChild.classList.remove("writing");
    Object.assign(this.#messages.at(-1), { content: text, reasoning_content: reasoning || undefined });
    if (!text && !reasoning) {
      // Templates want the roles to alternate, so an unanswered message goes back to be sent again.
      this.#pop();
      setInput([this.#pop(), $("input").value].filter(Boolean).join("\n"));
    }
    remember("sessionStorage", "chat", this.#messages);
  }

  clear() {
    while (this.#messages.length) this.#pop();
    remember("sessionStorage", "chat", []);
  }
}

export class Completion {
  action = "Continue";
  #sheet = $("sheet");
  #last = null; // the latest continuation, until the text is edited

  constructor() {
    this.#sheet.textContent = recall("sessionStorage", "sheet", "");
    this.#sheet.addEventListener("input", () => {
      this.#last = null;
      this.#save();
    });
  }

  get canRetry() {
    return this.#last !== null;
  }

  get text() {
    return this.#sheet.innerText;
  }

  #save() {
    remember("sessionStorage", "sheet", this.text);
  }

  begin(again) {
    if (again) this.#last.remove();
    // To show an empty last line, an editor keeps a line break that nobody typed.
    if (!this.canRetry && /(^|\n)\n$/.test(this.text)) this.#sheet.textContent = this.text.slice(0, -1);
    const request = { prompt: this.text, logprobs: ALTERNATIVES };
    this.#sheet.contentEditable = "false";
    this.#last = this.#sheet.appendChild(element("span", "writing"));
    return { path: "v1/completions", request, writer: new Writer(this.#last, false) };
  }

  end() {
    this.#last.className = "";
    this.#sheet.contentEditable = "plaintext-only";
    this.#save();
  }

  clear() {
    this.#sheet.replaceChildren();
    this.#last = null;
    this.#save();
  }
}
