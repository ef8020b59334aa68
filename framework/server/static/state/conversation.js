// Conversations and their messages, as values.

// `randomUUID` is missing where the page comes over plain HTTP from another machine.
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export function newConversation(fields) {
  return {
    id: newId(),
    kind: "chat", // or "text", for Complete
    title: "",
    model: "",
    system: "",
    hasOwnSystem: false, // it was written here, and not taken over from an earlier chat
    messages: [],
    draft: "",
    edit: null, // the `id` of the message that is being edited, and its new `text`
    text: "",
    layouts: {}, // the parsed Markdown of replies, by message
    updated: Date.now(),
    deleted: null,
    ...fields,
  };
}

// Under one id a message only ever grows, so what was drawn or parsed of it stays right.
export const newMessage = (role, content, fields) => ({ role, content, ...fields, id: newId() });

// As the API and `framework chat` have it. `extra` is what an imported message had beside, such as tool calls.
export function plainMessage({ role, content, reasoning, extra }) {
  return { ...extra, role, content, ...(reasoning && { reasoning_content: reasoning }) };
}

export const systemMessages = ({ system }) => (system.trim() ? [{ role: "system", content: system.trim() }] : []);

export function titleOf({ title, kind, messages, draft, text }) {
  const opening = (messages[0]?.content ?? (draft || text)).trimStart().slice(0, 80).replace(/\s+/g, " ");
  return (title || opening.trim() || `New ${kind}`).toWellFormed();
}

// A message that was edited or written again holds the other ways in which the conversation went from there.
export function versionsAt(messages, index) {
  const { versions: { before, after } = { before: [], after: [] }, ...first } = messages[index];
  return { all: [...before, [first, ...messages.slice(index + 1)], ...after], shown: before.length };
}

export function withVersions(messages, index, all, shown) {
  if (!all.length) return messages.slice(0, index);
  const [first, ...rest] = all[shown];
  const versions = all.length > 1 ? { before: all.slice(0, shown), after: all.slice(shown + 1) } : undefined;
  return [...messages.slice(0, index), { ...first, versions }, ...rest];
}

export function withNewVersion(messages, index, version) {
  const all = index < messages.length ? versionsAt(messages, index).all : [];
  return withVersions(messages, index, [...all, version], all.length);
}

export function withoutMessage(messages, index) {
  const { all, shown } = versionsAt(messages, index);
  const next = index + 1 < messages.length ? versionsAt(messages, index + 1) : { all: [], shown: 0 };
  const left = all.toSpliced(shown, 1, ...next.all);
  return withVersions(messages, index, left, Math.min(shown + next.shown, left.length - 1));
}

export function* everyMessage(messages) {
  for (const message of messages) {
    yield message;
    for (const version of Object.values(message.versions ?? {}).flat()) yield* everyMessage(version);
  }
}
