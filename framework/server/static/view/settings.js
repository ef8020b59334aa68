// The side panel: the system message, sampling, and what the model was identified as.

import { modelOf } from "../state/models.js";
import { SLIDERS, problems, resetSampling, set as setSettings, setSystem } from "../state/settings.js";
import { current, state } from "../state/store.js";
import { $, element, set, setField, watcher } from "./dom.js";

const isOfNewModel = watcher();

function scaled(value, base, units) {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(base)));
  return `${Number((value / base ** power).toPrecision(3))}${units[power]}`;
}

export const parameterCount = (info) => scaled(info.n_parameters, 1000, ["", "K", "M", "B"]);

function factsOf({ context_length, info }) {
  if (!info) return [];
  return [
    ["Name", info.name],
    ["Architecture", info.architecture],
    ["Format", info.format],
    ["Parameters", parameterCount(info)],
    ["Weights", scaled(info.weight_bytes, 1024, [" bytes", " KiB", " MiB", " GiB"])],
    [
      "Tensors",
      Object.entries(info.tensor_types)
        .map(([type, count]) => `${count} ${type}`)
        .join(", "),
    ],
    ["Layers", `${info.n_layer}, of width ${info.width}`],
    ["Vocabulary", `${info.n_vocab.toLocaleString()} tokens`],
    ["Context", `${context_length.toLocaleString()} tokens`],
    ["Threads", info.threads && `${info.threads}, ${info.kernels}`], // known once it is loaded
    ...info.assumptions.map(({ key, value, grounds }) => ["Assumed", `${key} = ${value}: ${grounds}`]),
  ].filter(([, fact]) => fact);
}

export function drawSettings(conversation) {
  const { settings } = state;
  const model = modelOf(conversation);
  for (const name of SLIDERS) {
    const value = settings[name] ?? model?.info.generation_defaults[name] ?? $(name).defaultValue;
    set($(name), { value: String(value) });
    set($(name).previousElementSibling, { textContent: String(Number(Number(value).toPrecision(4))) });
  }
  set($("limit"), { value: settings[`${conversation.kind}_limit`] });
  set($("seed"), { value: settings.seed });
  const found = problems(conversation.kind);
  for (const id of ["limit", "seed"]) {
    set($(id), { ariaInvalid: String(id in found) });
    set($(`${id}-problem`), { textContent: found[id] ?? "" });
  }
  setField($("stop"), settings.stop);
  setField($("system"), conversation.system);
  set($("system-part"), { hidden: conversation.kind !== "chat" });
  set($("colour"), { checked: settings.colour });
  document.body.classList.toggle("coloured", settings.colour);
  if (!isOfNewModel(model)) return;
  const facts = factsOf(model ?? {});
  $("facts").replaceChildren(
    ...facts.flatMap(([name, fact]) => [element("dt", {}, name), element("dd", { dir: "auto" }, fact)]),
  );
  $("model-part").hidden = !facts.length;
}

$("sampling").oninput = ({ target: { id, value, checked } }) => {
  setSettings({ [id === "limit" ? `${current().kind}_limit` : id]: id === "colour" ? checked : value });
};
$("system").oninput = () => setSystem($("system").value);
$("reset").onclick = resetSampling;
