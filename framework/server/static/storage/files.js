// Conversations as files. A chat's JSON is that of `framework chat`, so each opens the other's.

import { toJson } from "../state/api.js";
import { newConversation, newMessage, plainMessage, systemMessages, titleOf } from "../state/conversation.js";
import { add, isBlank, listed } from "../state/library.js";
import { ENDINGS } from "../state/running.js";
import { notify } from "../state/store.js";

const LARGEST = 256 << 20; // bytes
const NAMES = { system: "System", user: "You", assistant: "Assistant" };

const eachVersion = (versions, convert) =>
  versions && { before: versions.before.map(convert), after: versions.after.map(convert) };

const written = (message) => ({ ...plainMessage(message), model: message.model });

// With all that the page knows of them. An edit that is still open goes with its message.
function backedUp(messages, edit) {
  return messages.map((message) => ({
    ...written(message),
    edited: message.isEdited || undefined,
    ending: message.ending ?? undefined,
    draft: message.id === edit?.id ? edit.text : undefined,
    versions: eachVersion(message.versions, (each) => backedUp(each, edit)),
  }));
}

function file(name, extension, content) {
  const safe = name.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "conversation";
  return new File([content], `${[...safe].slice(0, 48).join("")}.${extension}`);
}

export function asJson(conversation) {
  const messages = [...systemMessages(conversation), ...conversation.messages.map(written)];
  return file(titleOf(conversation), "json", `${toJson({ title: conversation.title || undefined, messages }, 2)}\n`);
}

export function asText(conversation) {
  if (conversation.kind === "text") return file(titleOf(conversation), "txt", conversation.text);
  const parts = [...systemMessages(conversation), ...conversation.messages].map(
    ({ role, model, content }) => `## ${model ?? NAMES[role] ?? role}\n\n${content.trimEnd()}\n`,
  );
  return file(titleOf(conversation), "md", [`# ${titleOf(conversation)}\n`, ...parts].join("\n"));
}

export function asBackup() {
  const conversations = listed()
    .filter((each) => !each.deleted)
    .map(({ kind, title, model, system, draft, text, updated, messages, edit }) => {
      return { kind, title, model, system, draft, text, updated, messages: backedUp(messages, edit) };
    });
  return file(`conversations ${new Date().toISOString().slice(0, 10)}`, "json", toJson({ conversations }));
}

class Unreadable extends Error {}

function require(condition, problem) {
  if (!condition) throw new Unreadable(problem);
}

const textOr = (value, fallback = "") => (typeof value === "string" ? value : fallback);

function readContent(content) {
  const parts = Array.isArray(content) ? content.map((part) => part?.text) : [content ?? ""];
  require(parts.every((part) => typeof part === "string"), "one of its messages holds something other than text");
  return parts.join("\n");
}

// Adds any open edit to `edits`.
function readMessages(messages, edits) {
  require(Array.isArray(messages), "it has no list of messages");
  const readVersion = (version) => {
    require(version?.length, "one of its versions is empty");
    return readMessages(version, edits);
  };
  return messages.map((message) => {
    require(textOr(message?.role), "one of its messages has no role");
    const { role, content, reasoning_content, reasoning, model, edited, ending, draft, versions, ...extra } = message;
    require(!versions || [versions.before, versions.after].every(Array.isArray), "its versions are not lists");
    const read = newMessage(role, readContent(content), {
      reasoning: textOr(reasoning_content ?? reasoning),
      model: textOr(model, null) ?? undefined,
      isEdited: edited === true,
      ending: Object.keys(ENDINGS).find((name) => name === ending),
      versions: eachVersion(versions || undefined, readVersion),
      extra,
    });
    if (textOr(draft)) edits.push({ id: read.id, text: draft });
    return read;
  });
}

function readConversation(given) {
  const edits = [];
  const messages = readMessages(Array.isArray(given) ? given : given?.messages, edits);
  const system = messages[0]?.role === "system" && !given.system ? messages.shift().content : textOr(given.system);
  return newConversation({
    ...Object.fromEntries(["title", "model", "draft"].map((name) => [name, textOr(given[name])])),
    kind: given.kind === "text" ? "text" : "chat",
    text: textOr(given.text).replace(/\r\n?/g, "\n"),
    updated: Number.isFinite(given.updated) ? given.updated : Date.now(),
    system,
    hasOwnSystem: true,
    messages,
    edit: edits[0] ?? null,
  });
}

async function read(source) {
  require(source.size <= LARGEST, "it is larger than 256 MiB");
  const text = await source.text();
  require(!text.includes("\0"), "it is not text in UTF-8");
  if (/\.(txt|md)$/i.test(source.name)) return [readConversation({ kind: "text", text, messages: [] })];
  const given = JSON.parse(text);
  return (Array.isArray(given?.conversations) ? given.conversations : [given]).map(readConversation);
}

// Each becomes a new conversation, so nothing is replaced.
export async function importFiles(sources) {
  const refusals = [];
  let count = 0;
  for (const source of sources) {
    try {
      const found = (await read(source)).filter((each) => !isBlank(each));
      require(found.length, "it is empty");
      found.toReversed().forEach(add);
      count += found.length;
    } catch (error) {
      refusals.push(
        `“${source.name}” was not imported: ${error instanceof Unreadable ? error.message : "it cannot be read as JSON"}.`,
      );
    }
  }
  const success = count ? [`Imported ${count} conversation${count === 1 ? "" : "s"}.`] : [];
  notify([...success, ...refusals].join(" "));
}
