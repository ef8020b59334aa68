// The head of the page: the model, the mode, and export.

import { titleOf } from "../state/conversation.js";
import { isBlank, openKind } from "../state/library.js";
import { canWrite, chooseModel, modelOf } from "../state/models.js";
import { current, state, update } from "../state/store.js";
import { asJson, asText } from "../storage/files.js";
import { $, copy, download, enable, set, watcher } from "./dom.js";
import { parameterCount } from "./settings.js";

const STATUS = {
  connecting: "Connecting…",
  down: "The server cannot be reached",
  locked: "The server needs its API key",
};
const tabs = [...$("modes").children];
const areNewModels = watcher();

function brief(model) {
  if (state.server !== "up") return STATUS[state.server];
  if (!model) return "The server has no model that writes";
  const { info } = model;
  return [info.architecture, parameterCount(info), info.format, !model.loaded && "loads on first use"]
    .filter(Boolean)
    .join(" · ");
}

export function drawHeader(conversation) {
  const model = modelOf(conversation);
  const names = state.models.filter(canWrite).map((each) => each.id);
  if (areNewModels(names.join("\n"))) $("models").replaceChildren(...names.map((name) => new Option(name, name)));
  const name = model?.id ?? (conversation.model || "framework");
  set($("models"), { hidden: names.length < 2, value: name });
  const [, owner, own] = name.match(/^(.*\/)?(.*)$/s);
  set($("model-name"), { className: names.length < 2 ? "" : "unseen" });
  set($("model-name").firstChild, { textContent: owner ?? "" });
  set($("model-name").lastChild, { textContent: own });
  set($("model-brief"), { textContent: brief(model), className: state.server });
  set(document, { title: isBlank(conversation) ? name : `${titleOf(conversation)} · ${name}` });
  for (const tab of tabs) {
    const isSelected = tab.dataset.kind === conversation.kind;
    set(tab, { ariaSelected: String(isSelected), tabIndex: isSelected ? 0 : -1 });
    set($(tab.dataset.kind), { hidden: !isSelected });
  }
  enable($("export"), Boolean(conversation.messages.length || conversation.text));
  set($("export-json"), { hidden: conversation.kind !== "chat" });
  set($("export-text"), { textContent: conversation.kind === "chat" ? "Save as Markdown" : "Save as text" });
}

$("models").onchange = () => chooseModel($("models").value);
for (const tab of tabs) tab.onclick = () => openKind(tab.dataset.kind);
$("modes").onkeydown = ({ key, target }) => {
  if (key !== "ArrowLeft" && key !== "ArrowRight") return;
  const other = tabs.find((tab) => tab !== target);
  openKind(other.dataset.kind);
  update({ focus: other.id });
};
$("export-json").onclick = () => download(asJson(current()));
$("export-text").onclick = () => download(asText(current()));
$("export-copy").onclick = async () => copy($("export"), await asText(current()).text());
$("export-menu").onclick = () => $("export-menu").hidePopover();
