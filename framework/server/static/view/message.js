// One message of a chat, with its buttons.

import { deleteMessage, editMessage, reply, saveEdit, setEdit, showVersion } from "../state/chatting.js";
import { ENDINGS } from "../state/running.js";
import { state, update } from "../state/store.js";
import {
  copy,
  directionOf,
  element,
  enable,
  hasControl,
  iconButton,
  isKey,
  set,
  setChildren,
  setField,
  watcher,
} from "./dom.js";
import { Markdown } from "./markdown.js";

const SPEAKERS = { user: "You", assistant: "Assistant", system: "System", tool: "Tool" };

function plainLines(text) {
  const isMixed = directionOf(text) !== "rtl" && /[\u0590-\u08ff]/.test(text);
  const parts = isMixed ? text.split(/(?<=\n)/) : [text];
  return element(
    "div",
    { className: "plain" },
    ...parts.map((part) => element("div", { dir: directionOf(part) }, part)),
  );
}

function button(text, onclick, className = "outlined") {
  return element("button", { className, type: "button", onclick }, text);
}

export class Message {
  node = element("article");
  #index;
  #message;
  #hasChanged = watcher();
  #content = null; // the body of any message but a reply
  #markdown = new Markdown();
  #editor = null;
  #speaker = element("h2", { className: "speaker", dir: "auto" });
  #thought = element("div", { dir: "auto" });
  #thoughtLength = 0;
  #fold = element("details", { className: "reasoning" }, element("summary"), this.#thought);
  #continue = button("Continue", () => reply(this.#index, true));
  #ending = element("p", { className: "ending" }, element("span"), this.#continue);
  #count = element("span");
  #buttons = {
    previous: iconButton("previous", "Previous version", () => showVersion(this.#index, -1)),
    next: iconButton("next", "Next version", () => showVersion(this.#index, 1)),
    copy: iconButton("copy", "Copy message", () => copy(this.#buttons.copy, this.#message.content)),
    edit: iconButton("edit", "Edit message", () => this.#edit(this.#index, "editor")),
    again: iconButton("again", "Write again", () => reply(this.#index)),
    delete: iconButton("delete", "Delete message", () => deleteMessage(this.#index)),
  };
  #versions = element("span", { className: "versions" }, this.#buttons.previous, this.#count, this.#buttons.next);
  #actions = element("div", { className: "actions" }, this.#versions, ...Object.values(this.#buttons).slice(2));

  #edit(index, focus) {
    editMessage(index);
    update({ focus });
  }

  #makeEditor() {
    const editButton = () => `edit-${this.#index}`;
    const cancel = () => this.#edit(null, editButton());
    const save = (resends) => {
      update({ focus: resends ? "input" : editButton() });
      saveEdit(this.#index, resends);
    };
    const isUsers = this.#message.role !== "assistant";
    const field = element("textarea", { id: "editor", ariaLabel: "New text", oninput: () => setEdit(field.value) });
    const buttons = isUsers
      ? [button("Save", () => save(false)), button("Save and send", () => save(true), "primary")]
      : [button("Save and continue", () => save(true)), button("Save", () => save(false), "primary")];
    const node = element(
      "div",
      { className: "editor" },
      field,
      element("div", {}, button("Cancel", cancel), ...buttons),
    );
    node.onkeydown = (event) => {
      if (isKey(event, "Escape")) cancel();
      else if (isKey(event, "Enter") && hasControl(event)) buttons.at(-1).click();
      else return;
      event.preventDefault(); // or the key would press the button that now has the focus
      event.stopPropagation();
    };
    return { node, field, buttons };
  }

  #drawEditor(edit, isIdle) {
    this.#editor ??= this.#makeEditor();
    const { node, field, buttons } = this.#editor;
    if (field.value !== edit.text.replace(/\r\n?/g, "\n")) field.value = edit.text;
    setField(field, field.value);
    for (const each of buttons) enable(each, isIdle && Boolean(edit.text.trim()));
    return [node];
  }

  #drawReply({ id, content, reasoning = "", ending }, layout, { isWritten, isIdle, isLast }) {
    if (reasoning.length > this.#thoughtLength) this.#thought.append(reasoning.slice(this.#thoughtLength));
    this.#thoughtLength = reasoning.length;
    set(this.#fold.firstChild, { textContent: isWritten && !content ? "Reasoning…" : "Reasoning" });
    this.#markdown.draw(content, layout, state.marks.get(id));
    set(this.#ending.firstChild, { textContent: ENDINGS[ending] ?? "" });
    set(this.#continue, { hidden: !isLast || !isIdle || ending === "unanswered" });
    return [reasoning.trim() && this.#fold, this.#markdown.node, ending && !isWritten && this.#ending];
  }

  #drawActions({ role, versions }, isIdle) {
    const [before, after] = [versions?.before.length ?? 0, versions?.after.length ?? 0];
    const buttons = this.#buttons;
    for (const [name, each] of Object.entries(buttons)) set(each, { id: `${name}-${this.#index}` });
    set(this.#versions, { hidden: !versions });
    set(this.#count, { textContent: `${before + 1} / ${before + 1 + after}` });
    set(buttons.again, { hidden: role !== "assistant" });
    enable(buttons.previous, isIdle && before > 0);
    enable(buttons.next, isIdle && after > 0);
    for (const name of ["edit", "again", "delete"]) enable(buttons[name], isIdle);
    return this.#actions;
  }

  draw(message, index, { edit, layouts, messages }, run) {
    const { id, role, model, isEdited, extra } = message;
    const status = { isWritten: run?.messageId === id, isIdle: !run, isLast: index === messages.length - 1 };
    const ownEdit = edit?.id === id ? edit : null;
    if (!this.#hasChanged(message, index, ownEdit, layouts[id], ...Object.values(status))) return;
    [this.#message, this.#index] = [message, index];
    const kind = ["user", "assistant"].includes(role) ? role : "other";
    set(this.node, {
      className: `message ${kind}${status.isWritten ? " writing" : ""}`,
      ariaBusy: String(status.isWritten),
    });
    const speaker = (role === "assistant" && model) || (Object.hasOwn(SPEAKERS, role) ? SPEAKERS[role] : role);
    set(this.#speaker, { textContent: isEdited ? `${speaker} · edited` : speaker });
    if (ownEdit) return setChildren(this.node, [this.#speaker, ...this.#drawEditor(ownEdit, status.isIdle)]);
    this.#editor = null;
    const isReply = role === "assistant";
    if (!isReply || extra?.tool_calls)
      this.#content ??= plainLines(isReply ? JSON.stringify(extra.tool_calls) : message.content);
    const body = [...(isReply ? this.#drawReply(message, layouts[id], status) : []), this.#content];
    setChildren(this.node, [this.#speaker, ...body.filter(Boolean), this.#drawActions(message, status.isIdle)]);
  }
}
