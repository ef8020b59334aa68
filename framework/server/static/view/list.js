// The list of conversations, and the bin below it.

import { addressOf } from "../state/address.js";
import { titleOf } from "../state/conversation.js";
import { discard, listed, open, openNew, rename, restore } from "../state/library.js";
import { covering, showPanel } from "../state/panels.js";
import { current, state, update } from "../state/store.js";
import { asBackup, importFiles } from "../storage/files.js";
import { emptyBin } from "../storage/saving.js";
import { mainField } from "./composer.js";
import {
  $,
  directionOf,
  download,
  element,
  hasControl,
  hasKeyboard,
  iconButton,
  isKey,
  keyed,
  set,
  setChildren,
  watcher,
} from "./dom.js";

const isOfNewSearch = watcher();
let matches = null; // ids

function leaveFor(action) {
  action();
  if (covering()) showPanel("list", false);
  if (hasKeyboard) update({ focus: mainField() });
}

function nameField(id) {
  const field = element("input", {
    id: "name",
    ariaLabel: "Name",
    dir: "auto",
    value: titleOf(state.conversations.get(id)),
  });
  field.onfocus = () => field.select();
  field.onblur = () => state.renaming === id && rename(id, field.value);
  field.onkeydown = (event) => {
    if (isKey(event, "Enter")) rename(id, field.value);
    else if (!isKey(event, "Escape")) return;
    event.preventDefault();
    event.stopPropagation();
    update({ renaming: null, focus: `open-${id}` });
  };
  return field;
}

class Row {
  node = element("li");
  #hasChanged = watcher();
  #link;
  #buttons;

  constructor(id) {
    this.#link = element("a", { id: `open-${id}` });
    this.#link.onclick = (event) => {
      if (hasControl(event) || event.shiftKey) return;
      event.preventDefault();
      leaveFor(() => open(id));
    };
    this.#buttons = {
      Rename: iconButton("edit", "", () => update({ renaming: id, focus: "name" })),
      Delete: iconButton("delete", "", () => {
        discard(id);
        update({ focus: covering() ? "new" : "undo" });
      }),
      Restore: iconButton("restore", "", () => leaveFor(() => restore(id))),
    };
  }

  draw(conversation) {
    const { id, kind, deleted } = conversation;
    const isRenamed = state.renaming === id;
    if (isRenamed && this.node.contains($("name"))) return;
    if (!this.#hasChanged(conversation, isRenamed, id === state.currentId, state.runs.has(id))) return;
    const title = titleOf(conversation);
    set(this.node, { className: `${kind}${state.runs.has(id) ? " busy" : ""}` });
    set(this.#link, {
      textContent: title,
      title,
      dir: directionOf(title),
      ariaCurrent: id === state.currentId ? "page" : null,
    });
    this.#link.href = addressOf(conversation);
    const buttons = (deleted ? ["Restore"] : ["Rename", "Delete"]).map((name) => {
      return Object.assign(this.#buttons[name], { title: name, ariaLabel: `${name} “${title}”` });
    });
    setChildren(this.node, isRenamed ? [nameField(id)] : [this.#link, ...buttons]);
  }
}

const rowsOf = keyed((id) => new Row(id));

export function drawList() {
  // Searching reads every message, so it is not repeated for each token of a reply.
  if (isOfNewSearch(state.search, state.conversations.size)) {
    matches = state.search.trim() ? new Set(listed(state.search).map((each) => each.id)) : null;
  }
  const conversations = listed().filter((each) => matches?.has(each.id) ?? true);
  const rows = rowsOf(conversations.map((each) => each.id));
  rows.forEach((row, index) => row.draw(conversations[index]));
  const nodes = (inBin) =>
    rows.filter((_, index) => Boolean(conversations[index].deleted) === inBin).map((row) => row.node);
  const [kept, binned] = [nodes(false), nodes(true)];
  setChildren($("conversations"), kept);
  setChildren($("binned"), binned);
  set($("bin"), { hidden: !binned.length });
  set($("bin-count"), { textContent: `Deleted (${binned.length})` });
  set($("empty-bin"), { hidden: Boolean(matches) });
  set($("no-conversations"), {
    hidden: kept.length > 0,
    textContent: matches ? "Nothing matches." : "Conversations are kept here, in this browser.",
  });
  set($("new"), { textContent: `New ${current().kind}` });
}

$("new").onclick = () => leaveFor(() => openNew(current().kind));
$("search").oninput = () => update({ search: $("search").value });
$("export-all").onclick = $("rescue").onclick = () => download(asBackup());
$("import").onclick = () => $("files").click();
$("files").onchange = async () => {
  const files = [...$("files").files];
  $("files").value = "";
  await importFiles(files);
  leaveFor(() => {});
};
$("empty-bin").onclick = () => confirm("Erase the deleted conversations for good?") && emptyBin();
