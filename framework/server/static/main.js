// Connects the controls to a mode, and runs one generation at a time.

import { listModels, stream } from "./api.js";
import { $, recall, remember } from "./dom.js";
import { Chat, Completion, setInput } from "./modes.js";
import { samplingOptions, showModels, showPanel } from "./settings.js";
import { readChoice } from "./tokens.js";

const modes = { chat: new Chat(), complete: new Completion() };
const tabs = document.querySelectorAll("[role=tab]");
const hasKeyboard = matchMedia("(pointer: fine)").matches;
let mode;
let running = null; // an AbortController

function refresh() {
  $("send").hidden = Boolean(running);
  $("stop").hidden = !running;
  $("retry").disabled = running || !mode.canRetry;
  $("copy").disabled = running || !mode.text;
  $("clear").disabled = running || !(mode.text || mode.canRetry);
  for (const tab of tabs) tab.disabled = running && tab.ariaSelected === "false";
}

function choose(name) {
  mode = modes[name];
  for (const tab of tabs) {
    tab.ariaSelected = tab.dataset.mode === name;
    $(tab.dataset.mode).hidden = tab.dataset.mode !== name;
  }
  $("input").hidden = name !== "chat";
  $("hint").hidden = name === "chat";
  $("send").textContent = mode.action;
  resetStatus();
  refresh();
  focusText();
}

function focusText() {
  if (hasKeyboard) $(mode === modes.chat ? "input" : "sheet").focus({ preventScroll: true });
}

function resetStatus() {
  $("error").hidden = true;
  $("speed").textContent = "";
}

function showError(error) {
  const message = error instanceof TypeError ? "The server cannot be reached. Is it running?" : error.message;
  $("error").textContent = message;
  $("error").hidden = false;
}

function showSpeed(count, rate, more = []) {
  const speed = rate > 0 && Number.isFinite(rate) ? [`${rate.toFixed(rate < 100 ? 1 : 0)} tokens/s`] : [];
  $("speed").textContent = [...speed, `${count} token${count === 1 ? "" : "s"}`, ...more].join(" · ");
}

async function follow({ path, request, writer }) {
  const scroller = $("scroller");
  let count = 0;
  let started, reason;
  scroller.scrollTop = scroller.scrollHeight;
  for await (const events of stream(path, { ...samplingOptions(), ...request }, running.signal)) {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    for (const choice of events.flatMap((event) => event.choices)) {
      writer.add(readChoice(choice));
      if (choice.logprobs && ++count === 1) started = performance.now();
      reason = choice.finish_reason;
    }
    const { usage, timings } = events.at(-1) ?? {};
    if (usage) {
      const notes = [`first after ${timings.prompt_seconds.toFixed(2)} s`];
      showSpeed(usage.completion_tokens, timings.tokens_per_second, reason === "length" ? [...notes, "limit reached"] : notes);
    } else if (count) {
      showSpeed(count, (1000 * (count - 1)) / (performance.now() - started));
    }
    if (atEnd) scroller.scrollTop = scroller.scrollHeight;
  }
}

async function generate(again = false) {
  const job = !running && mode.begin(again);
  if (!job) return;
  running = new AbortController();
  resetStatus();
  refresh();
  try {
    await follow(job);
  } catch (error) {
    if (!running.signal.aborted) showError(error);
  }
  job.writer.endLine();
  mode.end(job.writer);
  running = null;
  refresh();
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  generate();
};
$("stop").onclick = () => running?.abort();
$("retry").onclick = () => generate(true);
$("clear").onclick = () => {
  mode.clear();
  resetStatus();
  refresh();
  focusText();
};
$("copy").hidden = !navigator.clipboard; // browsers offer it only to localhost and over HTTPS
$("copy").onclick = async () => {
  await navigator.clipboard.writeText(mode.text);
  $("copy").textContent = "Copied";
  setTimeout(() => ($("copy").textContent = "Copy"), 1200);
};
$("input").oninput = () => setInput($("input").value);
$("sheet").addEventListener("input", refresh);
for (const tab of tabs) {
  tab.onclick = () => {
    remember("sessionStorage", "mode", tab.dataset.mode);
    choose(tab.dataset.mode);
  };
}
for (const idea of document.querySelectorAll(".ideas button")) {
  idea.onclick = () => {
    setInput(idea.textContent);
    generate();
  };
}
document.onkeydown = (event) => {
  const sends = event.ctrlKey || event.metaKey || (event.target === $("input") && hasKeyboard && !event.shiftKey);
  if (event.key === "Enter" && sends && !event.isComposing) {
    event.preventDefault();
    generate();
  } else if (event.key === "Escape") {
    running?.abort();
    showPanel(false);
  }
};

choose(recall("sessionStorage", "mode", "chat"));
listModels().then(showModels, showError);
