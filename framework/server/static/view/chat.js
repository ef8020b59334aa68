// The messages of the open chat.

import { send } from "../state/chatting.js";
import { modelOf } from "../state/models.js";
import { firstSeen } from "../state/reply.js";
import { state } from "../state/store.js";
import { $, element, keyed, set, setChildren } from "./dom.js";
import { Message } from "./message.js";

const viewsOf = keyed(() => new Message());
const horizon = element(
  "p",
  { className: "horizon" },
  "The context is full, so the model no longer sees the messages above.",
);
const waiting = element("p", { className: "waiting" });

export function drawChat(conversation) {
  const run = state.runs.get(conversation.id);
  const isWaiting = run && !run.hasWritten;
  const messages = isWaiting ? conversation.messages.slice(0, run.replaces) : conversation.messages;
  const views = viewsOf(messages.map((each) => each.id));
  views.forEach((view, index) => view.draw(messages[index], index, conversation, run));
  const nodes = views.map((view) => view.node);
  const start = firstSeen(messages);
  if (start) nodes.splice(start, 0, horizon);
  const model = modelOf(conversation);
  set(waiting, { textContent: model && !model.loaded ? `Loading ${model.id}` : "" });
  setChildren($("messages"), isWaiting ? [...nodes, waiting] : nodes);
  set($("welcome"), { hidden: messages.length > 0 || Boolean(run) });
  set($("no-template"), { hidden: model?.info.has_chat_template !== false });
}

for (const idea of $("ideas").children) idea.onclick = () => send(idea.textContent);
