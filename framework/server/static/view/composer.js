// The foot of the page: the draft, its buttons, and how the latest generation went.

import * as chatting from "../state/chatting.js";
import * as completing from "../state/completing.js";
import { ENDINGS, stop } from "../state/running.js";
import { current, dismissNotices, state, update } from "../state/store.js";
import { $, enable, hasControl, hasKeyboard, isKey, isSendKey, set, setField } from "./dom.js";

const isChat = () => current().kind === "chat";
export const mainField = () => (isChat() ? "input" : "sheet");

function speed(count, rate) {
  const parts = rate > 0 && Number.isFinite(rate) ? [`${rate.toFixed(rate < 100 ? 1 : 0)} tokens/s`] : [];
  return [...parts, `${count.toLocaleString()} token${count === 1 ? "" : "s"}`].join(" · ");
}

function figures(run, { usage, timings } = {}) {
  if (run) return run.count ? speed(run.count, (1000 * (run.count - 1)) / (performance.now() - run.started)) : "";
  if (!usage || !timings) return "";
  return `${speed(usage.completion_tokens, timings.tokens_per_second)} · first after ${timings.prompt_seconds.toFixed(2)} s`;
}

function hint(run) {
  const { ending, unseen, writer } = (!run && completing.latest()) || {};
  if (!writer) return "The model goes on from the end of your text.";
  const cut = unseen && ending !== "context" ? "It saw only the later part, as the context is full." : "";
  return [`Continued by ${writer}.`, ENDINGS[ending], cut].filter(Boolean).join(" ");
}

export function drawComposer({ id, kind, draft, messages }) {
  const [run, outcome] = [state.runs.get(id), state.outcomes.get(id)];
  set($("input"), { hidden: kind !== "chat" });
  setField($("input"), draft);
  set($("hint"), { hidden: kind === "chat", textContent: kind === "chat" ? "" : hint(run) });
  set($("send"), {
    textContent: run ? "Stop" : kind === "chat" ? "Send" : "Continue",
    className: run ? "primary stop" : "primary",
  });
  set($("error"), { textContent: outcome?.error ?? "" });
  set($("speed"), { textContent: figures(run, outcome) });
  enable($("retry"), !run && Boolean(kind === "chat" ? messages.length : outcome?.again || completing.latest()));
}

function start() {
  dismissNotices();
  if (hasKeyboard) update({ focus: mainField() });
  if (isChat()) chatting.send();
  else completing.continueText();
}

$("send").onclick = () => (state.runs.has(state.currentId) ? stop() : start());
$("retry").onclick = () => (isChat() ? chatting : completing).retry();
$("input").oninput = () => chatting.setDraft($("input").value);
$("input").onkeydown = (event) => {
  if (!isSendKey(event) || hasControl(event)) return;
  event.preventDefault();
  start();
};
document.addEventListener("keydown", (event) => {
  if (!isKey(event, "Enter") || !hasControl(event) || event.repeat || event.target.closest("dialog, a")) return;
  event.preventDefault();
  start();
});
