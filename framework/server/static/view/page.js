// Draws the whole page from the state, and keeps the focus and the scroll position where the user expects them.

import { covering, showPanel } from "../state/panels.js";
import { stop } from "../state/running.js";
import { current, state, update } from "../state/store.js";
import { drawChat } from "./chat.js";
import { drawComposer, mainField } from "./composer.js";
import { $, hasKeyboard, isKey, set, watcher } from "./dom.js";
import { drawHeader } from "./header.js";
import { drawList } from "./list.js";
import { drawNotices } from "./notices.js";
import { drawSettings } from "./settings.js";
import { drawSheet } from "./sheet.js";

const NEAR = 60; // pixels
const scroller = $("scroller");
const isOtherConversation = watcher();
const isOtherRun = watcher();
let end = 0; // where the page last scrolled to

// The least scroll upwards lets go of a growing reply.
function isAtEnd() {
  const distance = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  return distance < (scroller.scrollTop < end ? 2 : NEAR);
}

function drawPanels() {
  const cover = covering();
  for (const [name, isOpen] of Object.entries(state.panels)) {
    set($(name), { hidden: !isOpen, inert: Boolean(cover) && cover !== name });
    $(name).classList.toggle("covering", cover === name);
    set($(`toggle-${name}`), { ariaExpanded: String(isOpen) });
  }
  set($("main"), { inert: Boolean(cover) });
  set($("shade"), { hidden: !cover });
}

const canTakeFocus = (target) => target?.checkVisibility() && !target.closest("[inert]");

// Where the element that had the focus is gone, it goes to its successor, or else to where one writes.
function placeFocus(before, isFirst) {
  const asked = $(state.focus);
  state.focus = null;
  if (canTakeFocus(asked)) return asked.focus({ preventScroll: asked.id === "sheet" });
  if (isFirst ? !hasKeyboard : before === document.body || canTakeFocus(before) || $("key-dialog").open) return;
  const fallback = covering() ? `close-${covering()}` : hasKeyboard ? mainField() : "send";
  [$(before.id), $(fallback)].find(canTakeFocus)?.focus({ preventScroll: true });
}

export function draw() {
  const conversation = current();
  const run = state.runs.get(conversation.id);
  const focused = document.activeElement;
  const isFirst = document.body.hidden;
  const wasAtEnd = isAtEnd();
  const [hasOpened, hasBegun] = [isOtherConversation(conversation.id), isOtherRun(run) && run];
  set(document.body, { hidden: false });
  drawPanels();
  drawHeader(conversation);
  drawList();
  (conversation.kind === "chat" ? drawChat : drawSheet)(conversation);
  drawComposer(conversation);
  drawSettings(conversation);
  drawNotices();
  const isEditing = focused.matches("#editor") || (focused.matches("#sheet") && !run && !hasOpened);
  if (hasOpened || hasBegun || (wasAtEnd && !isEditing)) {
    scroller.scrollTop = scroller.scrollHeight;
    end = scroller.scrollTop;
  }
  placeFocus(focused, isFirst);
}

function toggle(name, isOpen) {
  showPanel(name, isOpen);
  update({ focus: covering() === name ? `close-${name}` : `toggle-${name}` });
}

for (const name of Object.keys(state.panels)) {
  $(`toggle-${name}`).onclick = () => toggle(name, !state.panels[name]);
  $(`close-${name}`).onclick = () => toggle(name, false);
}
$("shade").onclick = () => toggle(covering(), false);
$("skip").onclick = () => update({ focus: mainField() });
document.addEventListener("keydown", (event) => {
  if (!isKey(event, "Escape") || document.querySelector("dialog[open], :popover-open")) return;
  if (covering()) toggle(covering(), false);
  else stop();
});

// The second half of a double click would land on whatever the first has put there: Stop, or the next Delete.
function refuseClick(event) {
  const button = event.target.closest("button");
  if (!button || !(button.ariaDisabled === "true" || (event.detail > 1 && !button.matches(".versions *")))) return;
  event.preventDefault();
  event.stopPropagation();
}
for (const type of ["mousedown", "click"]) document.addEventListener(type, refuseClick, { capture: true });
