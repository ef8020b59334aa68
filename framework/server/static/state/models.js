// Which models the server has. It may be restarted with others at any time.

import { hasKey, listModels, setKey } from "./api.js";
import { set } from "./settings.js";
import { change, state, update } from "./store.js";

const BETWEEN_CHECKS = 3000; // milliseconds, at least
const LONGEST_BETWEEN = 60_000;
let latestCheck = 0;

export const canWrite = (card) => card.info.task === "generate";

// The conversation keeps its own choice, for when that model is back.
export function modelOf(conversation) {
  const writers = state.models.filter(canWrite);
  const named = (name) => writers.find((each) => each.id === name);
  const likeliest = writers.find((each) => each.loaded) ?? writers.find((each) => each.info.has_chat_template);
  return named(conversation.model) ?? named(state.settings.model) ?? likeliest ?? writers[0];
}

export function chooseModel(model) {
  set({ model });
  change(state.currentId, { model });
}

export async function refreshModels() {
  const check = ++latestCheck;
  const found = await listModels().then(
    (models) => ({
      server: "up",
      models: JSON.stringify(models) === JSON.stringify(state.models) ? state.models : models,
    }),
    ({ status }) => (status === 401 ? { server: "locked" } : { server: "down" }),
  );
  if (check !== latestCheck) return;
  // It is asked for once, so that saved conversations can be read without it.
  if (found.server === "locked" && state.server !== "locked") update({ asksKey: true });
  update(found);
}

export const wasKeyRefused = () => state.server === "locked" && hasKey();

export async function unlock(key) {
  setKey(key);
  update({ asksKey: false, server: "connecting" });
  await refreshModels();
}

export async function watchModels() {
  addEventListener("focus", refreshModels);
  for (;;) {
    const started = performance.now();
    await refreshModels();
    // Listing may mean looking through several stores, which is to take a hundredth of the server's time at most.
    const wait = state.server === "up" ? Math.min(100 * (performance.now() - started), LONGEST_BETWEEN) : 0;
    await new Promise((resolve) => setTimeout(resolve, Math.max(wait, BETWEEN_CHECKS)));
    await new Promise(requestAnimationFrame); // which waits while the tab is hidden
  }
}
