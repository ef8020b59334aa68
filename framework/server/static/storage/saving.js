// Keeps the conversations of this tab, the database and other tabs in step. A tab writes only the fields that it
// changed. Where two have changed the same one, the later keeps its work as a copy.

import { newId, titleOf } from "../state/conversation.js";
import { DAYS_IN_BIN, add, forget, open } from "../state/library.js";
import { change, notify, observeChanges, state, update } from "../state/store.js";
import * as database from "./database.js";
import { namesFrom, recall, remember, report } from "./local.js";
import { forgetReleasedConversations, releasedConversations } from "./released.js";

const TAB = newId();
const RETRY_AFTER = 3000; // milliseconds
const channel = new BroadcastChannel("framework");
const records = new Map(); // as this tab last read or wrote them
const unsaved = new Set();
let queue = Promise.resolve();
let timer = null;
let hasFailed = false;

const pick = (from, names) => Object.fromEntries(names.map((name) => [name, from[name]]));
const inTurn = (task) => (queue = queue.then(task).catch((error) => report("conversations", error)));
const copyOf = (conversation) => ({ ...conversation, id: newId(), title: `${titleOf(conversation)} (copy)` });

function changesTo(id) {
  const [conversation, record] = [state.conversations.get(id), records.get(id)];
  const fields = Object.keys(conversation).filter((name) => conversation[name] !== record?.conversation[name]);
  return { conversation, fields, known: record?.stamps ?? {}, tab: TAB, stamp: `${TAB}.${newId()}` };
}

function accept(record) {
  records.set(record.conversation.id, record);
  state.conversations.set(record.conversation.id, record.conversation);
  unsaved.delete(record.conversation.id);
}

// This tab goes on in a copy, and the conversation itself becomes what the other tab made of it.
function part(record) {
  const { id } = record.conversation;
  const copy = copyOf(state.conversations.get(id));
  change(copy.id, copy);
  for (const map of [state.runs, state.outcomes, state.marks, state.continuations]) {
    if (map.has(id)) map.set(copy.id, map.get(id));
    map.delete(id);
  }
  if (state.runs.has(copy.id)) state.runs.get(copy.id).id = copy.id;
  if (state.currentId === id) open(copy.id);
  accept(record);
  notify("Another tab changed this conversation too, so your version is now a copy. Both are in the list.");
}

function wouldLose(name, mine, known, theirs) {
  if (!database.WORK.includes(name)) return false;
  if (mine[name] !== known.conversation[name]) return true;
  if (name === "messages" || name === "text") return state.runs.has(mine.id);
  const wasCarriedOn = [theirs.draft, ...theirs.messages.slice(-2).map((each) => each.content)].some((text) =>
    text.includes(mine.draft.trim()),
  );
  return name === "draft" && database.isBy(known.stamps.draft, TAB) && !wasCarriedOn;
}

async function catchUp(id) {
  const record = await database.read(id);
  const [mine, known] = [state.conversations.get(id), records.get(id)];
  if (!record) {
    if (mine && !unsaved.has(id) && !state.runs.has(id)) forget(id);
  } else if (!mine || !known) {
    accept(record);
  } else {
    const names = Object.keys(record.stamps).filter((name) => record.stamps[name] !== known.stamps[name]);
    if (names.some((name) => wouldLose(name, mine, known, record.conversation))) return part(record);
    const news = pick(record.conversation, names);
    records.set(id, { conversation: { ...known.conversation, ...news }, stamps: record.stamps });
    state.conversations.set(id, { ...mine, ...news });
    if ("text" in news) state.marks.delete(id);
  }
  update();
}

async function save(id) {
  const changes = changesTo(id);
  const { conversation, fields, known, stamp } = changes;
  if (!(await database.write(changes))) return catchUp(id);
  records.set(id, { conversation, stamps: { ...known, ...Object.fromEntries(fields.map((name) => [name, stamp])) } });
  if (state.conversations.get(id) === conversation) unsaved.delete(id);
  channel.postMessage(id);
}

async function saveAll() {
  clearTimeout(timer);
  timer = null;
  if (!unsaved.size && !hasFailed) return;
  let fault = null;
  for (const id of [...unsaved]) await save(id).catch((error) => (fault = error));
  report("conversations", fault);
  hasFailed = Boolean(fault);
  if (fault) saveAfter(RETRY_AFTER);
}

function saveAfter(milliseconds) {
  timer ??= setTimeout(() => inTurn(saveAll), milliseconds);
}

function onChange(id) {
  const conversation = state.conversations.get(id);
  unsaved.add(id);
  // Each save writes all of a growing reply, so the longer it is, the rarer they are.
  const { content = conversation.text, reasoning = "" } = conversation.messages.at(-1) ?? {};
  if (state.runs.get(id)?.hasWritten) saveAfter(Math.max(500, (content.length + reasoning.length) / 10));
  else inTurn(saveAll);
}

// The database may not get to finish when a tab closes, but localStorage does. The next tab takes it from there.
function leaveUnsaved() {
  for (const id of unsaved) remember("localStorage", `unsaved.${TAB}.${id}`, changesTo(id));
}

function recoverUnsaved() {
  for (const name of namesFrom("unsaved.")) {
    const changes = recall("localStorage", name, null);
    remember("localStorage", name, undefined);
    if (!changes) continue;
    const { conversation } = changes;
    const record = records.get(conversation.id);
    const differs = (field) => JSON.stringify(conversation[field]) !== JSON.stringify(record?.conversation[field]);
    const fields = changes.fields.filter(differs);
    if (record && !database.wouldReplaceWork({ ...changes, fields }, record)) {
      change(conversation.id, pick(conversation, fields));
    } else {
      const kept = state.conversations.has(conversation.id) ? copyOf(conversation) : conversation;
      change(kept.id, kept);
    }
  }
}

export function emptyBin(isDue = () => true) {
  return inTurn(async () => {
    await saveAll();
    for (const { id } of [...state.conversations.values()].filter((each) => each.deleted && isDue(each))) {
      if (!(await database.erase(id, records.get(id)?.stamps))) continue;
      unsaved.delete(id);
      forget(id);
      channel.postMessage(id);
    }
    await saveAll(); // there may be room now
  });
}

export async function loadConversations() {
  channel.onmessage = ({ data }) => inTurn(() => catchUp(data));
  observeChanges(onChange);
  await inTurn(async () => (await database.readAll()).forEach(accept));
  recoverUnsaved();
  const released = releasedConversations();
  released.forEach(add);
  if (released.length) await inTurn(() => unsaved.size || forgetReleasedConversations());
  emptyBin(({ deleted }) => Date.now() - deleted > DAYS_IN_BIN * 86_400_000);

  addEventListener("pagehide", leaveUnsaved);
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload()); // it has missed other tabs' news
  document.addEventListener("visibilitychange", () => inTurn(saveAll)); // a phone may end a hidden tab unannounced
  addEventListener("beforeunload", (event) => {
    if (unsaved.size && state.storageFaults.has("conversations")) event.preventDefault();
  });
}
