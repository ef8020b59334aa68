// The list of conversations: opening, naming and deleting them.

import { everyMessage, newConversation, titleOf } from "./conversation.js";
import { change, current, notify, state, update } from "./store.js";

export const DAYS_IN_BIN = 30;
const latestOpened = {}; // by kind

// New work, which brings a conversation to the top of the list, and out of the bin.
export const touch = (id, fields, options) => change(id, { ...fields, updated: Date.now(), deleted: null }, options);

// A system message alone counts once it is no longer the one that new chats begin with.
export function isBlank({ title, messages, draft, text, system, hasOwnSystem }) {
  return !(title || messages.length || draft || text || (hasOwnSystem && system && system !== state.settings.system));
}

function mentions(conversation, words) {
  const { title, draft, text, messages } = conversation;
  const texts = [title, draft, text, ...[...everyMessage(messages)].map((each) => each.content)];
  return texts.some((each) => each.toLowerCase().includes(words));
}

export function listed(search = "") {
  const words = search.trim().toLowerCase();
  return [...state.conversations.values()]
    .filter((each) => !isBlank(each) && (!words || mentions(each, words)))
    .sort((a, b) => b.updated - a.updated);
}

export function open(id) {
  latestOpened[state.conversations.get(id).kind] = id;
  update({ currentId: id });
}

// It is saved only once something is written in it.
export function openNew(kind, fields = {}) {
  const { model, system } = state.settings;
  const conversation = newConversation({ kind, model, system: kind === "chat" ? system : "", ...fields });
  state.conversations.set(conversation.id, conversation);
  open(conversation.id);
}

export function openKind(kind) {
  const candidates = [state.conversations.get(latestOpened[kind]), ...listed()];
  const found = candidates.find((each) => each?.kind === kind && !each.deleted);
  if (found) open(found.id);
  else openNew(kind);
}

export function add(conversation) {
  change(conversation.id, conversation);
  open(conversation.id);
}

export function rename(id, title) {
  if (title.trim() !== titleOf(state.conversations.get(id))) change(id, { title: title.trim() });
  update({ renaming: null });
}

export function restore(id) {
  change(id, { deleted: null });
  open(id);
}

export function discard(id) {
  state.runs.get(id)?.controller.abort();
  change(id, { deleted: Date.now() });
  const isInBin = () => Boolean(state.conversations.get(id)?.deleted);
  notify(`Deleted “${titleOf(state.conversations.get(id))}”`, () => restore(id), isInBin);
  if (id === state.currentId) openNew(current().kind);
}

export function forget(id) {
  if (id === state.currentId) openNew(current().kind);
  state.conversations.delete(id);
  update();
}
