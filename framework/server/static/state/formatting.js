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
const MOST_AT_ONCE = 48; // messages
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
  if (run?.messageId !== id) {
    const isDone = layout.isWhole && layout.length === text.length;
    return isDone ? null : { id, text, kept: [], from: 0, isWhole: true };
  }
  const count = settledCount(layout, text);
  const from = count ? layout.blocks[count].start : 0;
  const [parsed, added] = [layout.length - from, text.length - layout.length];
  return added > (parsed > SHORT ? parsed * GROWTH : 0)
    ? { id, text, kept: layout.blocks.slice(0, count), from }
    : null;
}

async function layoutAfter({ text, kept, from, isWhole }, before) {
  const found = await parseMarkdown(text.slice(from)).catch((error) => {
    if (error.status !== 413) throw error;
  });
  const plain = [{ start: 0, items: [{ tag: "p" }, { text: text.slice(from), at: 0 }] }];
  const blocks = (found ?? plain).map((each, index) => {
    // An unchanged block stays the same object, so that its part of the page, and a selection in it, stay too.
    const [block, old] = [{ ...each, start: from + each.start }, before?.blocks[kept.length + index]];
    return JSON.stringify(old) === JSON.stringify(block) ? old : block;
  });
  return { blocks: [...kept, ...blocks], length: text.length, isWhole };
}

async function take(conversationId, steps) {
  const before = state.conversations.get(conversationId).layouts;
  const found = await Promise.all(steps.map(async (step) => [step.id, await layoutAfter(step, before[step.id])]));
  const { layouts, messages } = state.conversations.get(conversationId);
  const all = { ...layouts, ...Object.fromEntries(found) };
  const inUse = [...everyMessage(messages)].filter(({ id }) => all[id]).map(({ id }) => [id, all[id]]);
  change(conversationId, { layouts: Object.fromEntries(inUse) }, { isStreamed: !steps.at(-1).isWhole });
}

export async function format(conversationId) {
  if (busy.has(conversationId)) return;
  busy.add(conversationId);
  while (state.server === "up" && state.conversations.has(conversationId)) {
    const { messages, layouts } = state.conversations.get(conversationId);
    const run = state.runs.get(conversationId);
    const steps = messages.flatMap((each) => nextStep(each, layouts[each.id], run) ?? []).slice(-MOST_AT_ONCE);
    if (!steps.length) break;
    try {
      await take(conversationId, steps);
      if (!steps.at(-1).isWhole) await pause(PAUSE);
    } catch {
      await pause(PAUSE_AFTER_FAILURE); // the text is shown as it is meanwhile
    }
  }
  busy.delete(conversationId);
}
