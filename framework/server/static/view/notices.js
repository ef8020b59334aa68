// What the page has to say: undos, trouble with storage or the key, and news for screen readers.

import { unlock, wasKeyRefused } from "../state/models.js";
import { dismissNotices, latestNotice, state, undo, update } from "../state/store.js";
import { $, hasControl, set } from "./dom.js";

function storageWarning() {
  const faults = state.storageFaults;
  const fault = faults.get("conversations") ?? faults.get("settings");
  if (!fault) return "";
  const what = [...faults.keys()].sort().join(" and ");
  if (fault === "blocked") return `This browser blocks storage, so ${what} may be lost when this tab closes.`;
  const remedy = "To make room, delete some conversations, then erase them under Deleted.";
  return `This browser's storage is full, so ${what} are not being saved. ${remedy}`;
}

export function drawNotices() {
  const notice = latestNotice();
  set($("notice-text"), { textContent: notice?.text ?? "" });
  set($("notice"), { className: notice ? "shown" : "" });
  set($("undo"), { hidden: !notice?.undo });
  set($("dismiss"), { hidden: !notice });
  set($("storage-text"), { textContent: storageWarning() });
  set($("rescue"), { hidden: !state.storageFaults.has("conversations") });
  set($("unlock"), { hidden: state.server !== "locked" });
  set($("announcement"), { textContent: state.announcement });
  if (state.asksKey && !$("key-dialog").open) {
    $("key-note").textContent = wasKeyRefused()
      ? "That was not the key. Try again."
      : "It is kept until you close this tab.";
    $("key").value = "";
    $("key-dialog").showModal();
  }
}

$("undo").onclick = undo;
$("dismiss").onclick = dismissNotices;
$("unlock").onclick = () => update({ asksKey: true });
$("key-form").onsubmit = () => void unlock($("key").value.trim());
$("key-dialog").oncancel = () => update({ asksKey: false });
$("key-cancel").onclick = () => {
  update({ asksKey: false });
  $("key-dialog").close();
};
document.addEventListener("keydown", (event) => {
  if (event.key === "z" && hasControl(event) && !event.target.matches("textarea, input")) undo();
});
