// Small values in the browser's own storage, which it may refuse, or have no room in.

import { state, update } from "../state/store.js";

const PREFIX = "framework.";
const refused = new Map(); // what is still to be written, by name

export function report(storage, error) {
  const fault = error && (error.name === "QuotaExceededError" ? "full" : "blocked");
  if (fault === (state.storageFaults.get(storage) ?? null)) return;
  if (fault) state.storageFaults.set(storage, fault);
  else state.storageFaults.delete(storage);
  update();
}

export function remember(storage, name, value) {
  refused.set(name, [storage, value]);
  let fault = null;
  for (const [each, [place, content]] of refused) {
    try {
      if (content === undefined) window[place].removeItem(PREFIX + each);
      else window[place].setItem(PREFIX + each, JSON.stringify(content));
      refused.delete(each);
    } catch (error) {
      fault = error;
    }
  }
  report("settings", fault);
}

export function recall(storage, name, fallback) {
  try {
    const text = window[storage].getItem(PREFIX + name);
    return text === null ? fallback : JSON.parse(text);
  } catch {
    return fallback;
  }
}

export function namesFrom(start) {
  try {
    return Object.keys(localStorage).flatMap((key) => (key.startsWith(PREFIX + start) ? key.slice(PREFIX.length) : []));
  } catch {
    return [];
  }
}

// Tells the rest of each name that begins so, when another tab writes it.
export function observeLocal(start, observer) {
  addEventListener(
    "storage",
    ({ key }) => key?.startsWith(PREFIX + start) && observer(key.slice((PREFIX + start).length)),
  );
}
