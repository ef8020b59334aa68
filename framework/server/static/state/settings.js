// The settings that all conversations share, as their fields hold them. Each is stored by itself, so that
// a tab writes only what was changed in it.

import { observeLocal, recall, remember } from "../storage/local.js";
import { releasedSettings } from "../storage/released.js";
import { touch } from "./library.js";
import { notify, state, update } from "./store.js";

// A slider that the user has not moved is null. It shows the model's default, and is left out of requests.
export const SLIDERS = ["temperature", "top_k", "top_p", "min_p", "repetition_penalty"];
const SAMPLING = {
  ...Object.fromEntries(SLIDERS.map((name) => [name, null])),
  chat_limit: "",
  text_limit: "256", // a model that continues a text seldom ends by itself
  seed: "",
  stop: "",
};
const DEFAULTS = { ...SAMPLING, system: "", model: "", colour: true };

const stored = (name, fallback) => recall("localStorage", `setting.${name}`, fallback);

export function loadSettings() {
  const earlier = { ...DEFAULTS, ...releasedSettings() };
  const settings = Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, stored(name, earlier[name])]));
  update({ settings });
  observeLocal("setting.", (name) => update({ settings: { ...state.settings, [name]: stored(name, DEFAULTS[name]) } }));
}

export function set(fields) {
  for (const [name, value] of Object.entries(fields)) remember("localStorage", `setting.${name}`, value);
  update({ settings: { ...state.settings, ...fields } });
}

// It belongs to the conversation, and new ones begin with the latest.
export function setSystem(system) {
  set({ system });
  touch(state.currentId, { system, hasOwnSystem: true });
}

export function resetSampling() {
  const changed = Object.keys(SAMPLING).filter((name) => state.settings[name] !== SAMPLING[name]);
  if (!changed.length) return;
  const before = changed.map((name) => [name, state.settings[name]]);
  const stillReset = ([name]) => state.settings[name] === SAMPLING[name];
  set(SAMPLING);
  notify("The sampling settings were reset.", () => set(Object.fromEntries(before.filter(stillReset))));
}

function isWithin(text, least, most) {
  return /^\d+$/.test(text) && Number(text) >= least && Number(text) <= most;
}

// What is wrong, by the id of the field.
export function problems(kind) {
  const [limit, seed] = [state.settings[`${kind}_limit`].trim(), state.settings.seed.trim()];
  const found = {};
  if (limit && limit !== "-1" && !isWithin(limit, 1, 1e9)) {
    found.limit = `“${limit}” is no token limit. Give a whole number from 1 to a billion, or leave it empty.`;
  }
  if (seed && seed !== "-1" && !isWithin(seed, 0, Number.MAX_SAFE_INTEGER)) {
    found.seed = `“${seed}” is no seed. Give a whole number of up to 15 digits, or leave it empty.`;
  }
  return found;
}

export function samplingOptions(kind) {
  const { settings } = state;
  const number = (text) => (/^\s*\d/.test(text) ? Number(text) : null);
  const moved = SLIDERS.filter((name) => settings[name] !== null);
  const stop = settings.stop.split("\n").filter(Boolean);
  return {
    ...Object.fromEntries(moved.map((name) => [name, Number(settings[name])])),
    max_tokens: number(settings[`${kind}_limit`]),
    seed: number(settings.seed),
    stop: stop.length ? stop.map((line) => line.replaceAll("\\n", "\n")) : null,
  };
}
