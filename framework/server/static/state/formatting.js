// Has the server parse the Markdown of replies, and keeps the result with the conversation, to be read without it.
//
// A layout has the `blocks` of a message's first `length` characters. While a reply grows, only its last blocks
// are parsed again, and long ones only when they have grown by a share, so the work stays linear.

import { parseMarkdown } from "./api.js";
import { everyMessage } from "./conversation.js";
import { change, state } from "./store.js";

const SHORT = 2048; // characters
const GROWTH = 1 / 16;
const PAUSE = 120; // milliseconds between the requests for a growing reply
const PAUSE_AFTER_FAILURE = 2000;
const busy = new Set();

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// The last block may yet join the one before it, as "2" joins a list when its full stop comes.
function settledCount({ blocks, length }, text) {
  const hasWholeLine = text.slice(blocks.at(-1)?.start, length).includes("\n");
  return Math.max(0, blocks.length - (hasWholeLine ? 1 : 2));
}

// What to parse of a message now, if anything.
function nextStep({ id, role, content }, layout = { blocks: [], length: 0 }, run) {
  if (role !== "assistant") return null;
  const text = content.trimEnd();
  if (run?.messageId !== id) return layout.isWhole && layout.length === text.length ? null : { id, text, kept: [], from: 0, isWhole: true };
  const count = settledCount(layout, text);
  const from = count ? layout.blocks[count].start : 0;
  const [parsed, added] = [layout.length - from, text.length - layout.length];
  return added > (parsed > SHORT ? parsed * GROWTH : 0) ? { id, text, kept: layout.blocks.slice(0, count), from } : null;
}

async function take(conversationId, { id, text, kept, from, isWhole }) {
  const found = await parseMarkdown(text.slice(from)).catch((error) => {
    if (error.status !== 413) throw error;
  });
  const { layouts, messages } = state.conversations.get(conversationId);
  // An unchanged block stays the same object, so that its part of the page, and a selection in it, stay too.
  const reused = (block, index) => {
    const old = layouts[id]?.blocks[kept.length + index];
    return JSON.stringify(old) === JSON.stringify(block) ? old : block;
  };
  const plain = [{ start: 0, items: [{ tag: "p" }, { text: text.slice(from), at: 0 }] }];
  const blocks = [...kept, ...(found ?? plain).map((block) => ({ ...block, start: from + block.start })).map(reused)];
  const all = { ...layouts, [id]: { blocks, length: text.length, isWhole } };
  const inUse = [...everyMessage(messages)].filter((each) => all[each.id]).map((each) => [each.id, all[each.id]]);
  change(conversationId, { layouts: Object.fromEntries(inUse) });
}

export async function format(conversationId) {
  if (busy.has(conversationId)) return;
  busy.add(conversationId);
  while (state.server === "up" && state.conversations.has(conversationId)) {
    const { messages, layouts } = state.conversations.get(conversationId);
    const stepFor = (message) => nextStep(message, layouts[message.id], state.runs.get(conversationId));
    const message = messages.findLast(stepFor);
    if (!message) break;
    const step = stepFor(message);
    try {
      await take(conversationId, step);
      if (!step.isWhole) await pause(PAUSE);
    } catch {
      await pause(PAUSE_AFTER_FAILURE); // the text is shown as it is meanwhile
    }
  }
  busy.delete(conversationId);
}
