// The address names the open conversation, so that reloading, bookmarks and the back button work.

import { recall, remember } from "../storage/local.js";
import { open, openNew } from "./library.js";
import { current, observe, state } from "./store.js";

let shownId = null;
let release = null;

export const addressOf = ({ kind, id }) => `#${kind}/${id}`;

function openAddress(address) {
  const [, kind, id] = address.match(/^#(chat|text)\/(\w+)$/) ?? [];
  if (state.conversations.has(id)) open(id);
  else openNew(kind ?? "chat");
}

// The lock only tells a new tab that this conversation is in use. Browsers have none over plain HTTP.
function show() {
  if (shownId === state.currentId) return;
  const address = addressOf(current());
  if (location.hash !== address) history[shownId ? "pushState" : "replaceState"](null, "", address);
  shownId = state.currentId;
  remember("localStorage", "address", address);
  release?.();
  const released = new Promise((resolve) => (release = resolve));
  navigator.locks?.request(address, { mode: "shared" }, () => released).catch(() => {});
}

// A new tab goes on where the user left off, unless another tab is still there.
async function latestAddress() {
  const address = recall("localStorage", "address", "");
  const locks = await navigator.locks?.query().catch(() => null);
  return locks?.held.some((lock) => lock.name === address) ? "" : address;
}

export async function followAddress() {
  if (!state.currentId) openAddress(location.hash || (await latestAddress()));
  addEventListener("hashchange", () => {
    shownId = null;
    openAddress(location.hash);
  });
  observe(show);
}
