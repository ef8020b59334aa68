// The side panel: sampler settings, and what the model was identified as.

import { $, element, recall, remember } from "./dom.js";

const form = $("sampling");
const fields = [...form.querySelectorAll("[name]")];
const held = (field) => (field.type === "checkbox" ? "checked" : "value");
const saved = recall("localStorage", "settings", {});
// A slider that the user has not moved shows the model's default, and is left out of requests.
const sliders = fields.filter((field) => field.type === "range");
const differing = sliders.filter(({ name, defaultValue }) => (saved[name] ?? defaultValue) !== defaultValue);
const moved = new Set(recall("localStorage", "moved", differing.map(({ name }) => name)));
const isUnmoved = (field) => sliders.includes(field) && !moved.has(field.name);
let defaults = {};

function refresh() {
  for (const slider of sliders) {
    const value = isUnmoved(slider) ? (defaults[slider.name] ?? slider.defaultValue) : slider.value;
    slider.value = slider.previousElementSibling.textContent = value;
  }
  remember("localStorage", "moved", [...moved]);
  document.body.classList.toggle("coloured", form.elements.colour.checked);
  remember("localStorage", "settings", Object.fromEntries(fields.map((each) => [each.name, each[held(each)]])));
}

export const systemMessage = () => form.elements.system.value.trim();

export function samplingOptions() {
  const numbers = fields.filter((field) => ["range", "number"].includes(field.type) && !isUnmoved(field));
  const stop = form.elements.stop.value;
  return {
    ...Object.fromEntries(numbers.map((field) => [field.name, field.value ? Number(field.value) : null])),
    model: $("models").value,
    stop: stop ? stop.split("\n").map((line) => line.replaceAll("\\n", "\n")) : null,
  };
}

function scaled(value, base, units) {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(base)));
  return `${Number((value / base ** power).toPrecision(3))}${units[power]}`;
}

function describe({ id, context_length, info }) {
  const size = scaled(info.n_parameters, 1000, ["", "K", "M", "B"]);
  const facts = [
    ["Name", info.name],
    ["Architecture", info.architecture],
    ["Format", info.format],
    ["Parameters", size],
    ["Weights", scaled(info.weight_bytes, 1024, [" bytes", " KiB", " MiB", " GiB"])],
    ["Tensors", Object.entries(info.tensor_types).map(([type, count]) => `${count} ${type}`).join(", ")],
    ["Layers", `${info.n_layer}, of width ${info.width}`],
    ["Vocabulary", `${info.n_vocab.toLocaleString()} tokens`],
    ["Context", `${context_length.toLocaleString()} tokens`],
    ["Threads", `${info.threads}, ${info.kernels}`],
    ...info.assumptions.map(({ key, value, grounds }) => ["Assumed", `${key} = ${value}: ${grounds}`]),
  ];
  $("facts").replaceChildren(...facts.flatMap(([name, fact]) => [element("dt", "", name), element("dd", "", fact)]));
  document.title = $("model-name").textContent = id;
  $("model-brief").textContent = [info.architecture, size, info.format].join(" · ");
  $("no-template").hidden = info.has_chat_template;
  defaults = info.generation_defaults;
  refresh();
}

export function showModels(models) {
  $("models").replaceChildren(...models.map(({ id }) => new Option(id, id)));
  $("models").hidden = models.length < 2;
  $("models").onchange = () => describe(models[$("models").selectedIndex]);
  describe(models[0]);
}

export function showPanel(open) {
  document.body.classList.toggle("settings-open", open);
  $("open-settings").ariaExpanded = open;
}

for (const field of fields) field[held(field)] = saved[field.name] ?? field[held(field)];
refresh();
form.oninput = ({ target }) => {
  if (sliders.includes(target)) moved.add(target.name);
  refresh();
};
$("reset").onclick = () => {
  form.reset();
  moved.clear();
  refresh();
};
$("open-settings").onclick = () => showPanel(true);
$("close-settings").onclick = $("shade").onclick = () => showPanel(false);
