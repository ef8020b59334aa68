// What version 0.1 of the page left in the browser: settings, and for each tab a chat and a text.

import { newConversation, newMessage } from "../state/conversation.js";
import { recall, remember } from "./local.js";

// It stored every field, so only one that differs from these was the user's choice.
const DEFAULTS = {
  temperature: "0.8",
  top_k: "40",
  top_p: "0.95",
  min_p: "0",
  repetition_penalty: "1",
  max_tokens: "512",
};

export function releasedSettings() {
  const stored = Object.entries(recall("localStorage", "settings", null) ?? {});
  const { max_tokens, ...chosen } = Object.fromEntries(stored.filter(([name, value]) => value !== DEFAULTS[name]));
  return max_tokens === undefined ? chosen : { ...chosen, chat_limit: max_tokens, text_limit: max_tokens };
}

// The one that was shown comes last.
export function releasedConversations() {
  const [chat, text] = [recall("sessionStorage", "chat", []), recall("sessionStorage", "sheet", "")];
  const messages = chat.map((each) => newMessage(each.role, each.content));
  const found = [
    ...(text.trim() ? [newConversation({ kind: "text", text })] : []),
    ...(messages.length ? [newConversation({ messages, system: releasedSettings().system ?? "" })] : []),
  ];
  return recall("sessionStorage", "mode") === "complete" ? found.reverse() : found;
}

export function forgetReleasedConversations() {
  for (const name of ["chat", "sheet", "mode"]) remember("sessionStorage", name, undefined);
}
