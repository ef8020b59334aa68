// What the user does in a chat. No action loses a message: the old one stays as a version, or there is an undo.

import { newMessage, versionsAt, withNewVersion, withoutMessage, withVersions } from "./conversation.js";
import { touch } from "./library.js";
import { modelOf } from "./models.js";
import { Reply } from "./reply.js";
import { generate, mayStart } from "./running.js";
import { change, changeUndoably, current, state, update } from "./store.js";

const isIdle = () => !state.runs.has(state.currentId);

export function reply(index, continues = false) {
  if (!mayStart()) return;
  const { id, model, messages } = current();
  if (!model) change(id, { model: modelOf(current())?.id ?? "" });
  generate(new Reply(index, continues), () =>
    current().messages === messages ? reply(index, continues) : retryLast(),
  );
}

export const setDraft = (draft) => touch(state.currentId, { draft });

// Sends the draft, or else a suggestion, which leaves the draft alone.
export function send(suggestion) {
  const { id, messages, draft } = current();
  const text = suggestion ?? draft.replace(/^\s*\n/, "").trimEnd();
  if (!text || !mayStart()) return;
  touch(id, { messages: [...messages, newMessage("user", text)], draft: suggestion ? draft : "" });
  reply(messages.length + 1);
}

function retryLast() {
  const { messages } = current();
  if (messages.length) reply(messages.length - Number(messages.at(-1).role === "assistant"));
}

export const retry = () => (state.outcomes.get(state.currentId)?.again ?? retryLast)();

export function showVersion(index, step) {
  const { id, messages } = current();
  const { all, shown } = versionsAt(messages, index);
  if (!isIdle() || !all[shown + step]) return;
  state.outcomes.delete(id);
  change(id, { messages: withVersions(messages, index, all, shown + step) });
  update({ announcement: `Version ${shown + step + 1} of ${all.length}.` });
}

export function deleteMessage(index) {
  const { id, messages } = current();
  if (!isIdle()) return;
  state.outcomes.delete(id);
  changeUndoably(id, { messages: withoutMessage(messages, index) }, "The message was deleted.");
}

// Ends the edit that is under way, if there is one, and begins that of the message at `index`, if given.
export function editMessage(index) {
  const { id, messages, edit } = current();
  const next = messages[index] ? { id: messages[index].id, text: messages[index].content } : null;
  const hasNews = edit && edit.text !== messages.find((each) => each.id === edit.id)?.content;
  if (hasNews) changeUndoably(id, { edit: next }, "The edit was discarded.");
  else change(id, { edit: next });
}

export const setEdit = (text) => touch(state.currentId, { edit: { ...current().edit, text } });

// With `resends`, the model answers the new text, or continues its own. Otherwise the later messages stay as they are.
export function saveEdit(index, resends) {
  const { id, messages, edit } = current();
  if (!isIdle() || !edit.text.trim() || (resends && !mayStart())) return;
  const { role, content, reasoning, model, extra, isEdited } = messages[index];
  const later = resends ? [] : messages.slice(index + 1).map((each) => ({ ...each, versions: undefined }));
  const isNew = edit.text !== content;
  const version = [newMessage(role, edit.text, { reasoning, model, extra, isEdited: isEdited || isNew }), ...later];
  // The later messages answer a reply as it was, so it must not grow under them.
  const forks = isNew || (resends && role === "assistant" && index < messages.length - 1);
  state.outcomes.delete(id);
  touch(id, { edit: null, messages: forks ? withNewVersion(messages, index, version) : messages });
  if (resends) reply(role === "assistant" ? index : index + 1, role === "assistant");
}
