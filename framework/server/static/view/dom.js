// Text reaches the page only through `textContent`, `value` and `append`, so it never becomes markup.

import { notify, update } from "../state/store.js";

const WORD = /\p{L}[\p{L}\p{M}]*/gu;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufeff]/;
const SAMPLE = 2000; // characters

export const $ = (id) => document.getElementById(id);
export const hasKeyboard = matchMedia("(pointer: fine)").matches;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Sets only what differs, which leaves a caret, a selection and a screen reader in peace.
export function set(target, properties) {
  for (const [name, value] of Object.entries(properties)) if (target[name] !== value) target[name] = value;
}

// Likewise, a child that stays is not moved.
export function setChildren(parent, children) {
  const staying = new Set(children);
  for (const child of [...parent.children]) if (!staying.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

// Not `disabled`, with which a button would drop the focus.
export const enable = (button, isEnabled) => set(button, { ariaDisabled: String(!isEnabled) });

// Gives the element for each item, made once for as long as its key is drawn.
export function keyed(make) {
  let made = new Map();
  return (keys) => {
    made = new Map(keys.map((key) => [key, made.get(key) ?? make(key)]));
    return [...made.values()];
  };
}

// Tells whether the values differ from those of the last call.
export function watcher() {
  let before = null;
  return (...values) => {
    const differs = !before || values.some((value, index) => value !== before[index]);
    before = values;
    return differs;
  };
}

export function iconButton(icon, label, onclick) {
  const svg = $("icon-template").content.firstElementChild.cloneNode(true);
  svg.firstElementChild.setAttribute("href", `#i-${icon}`);
  return element("button", { className: "icon", type: "button", title: label, ariaLabel: label, onclick }, svg);
}

// Left alone, a browser goes by the first letter, which turns round a Hebrew sentence that begins with a Latin name.
export function directionOf(text) {
  const balances = text
    .slice(0, SAMPLE)
    .split("\n")
    .map((line) => {
      return (line.match(WORD) ?? []).reduce((sum, word) => sum + (RIGHT_TO_LEFT.test(word) ? 1 : -1), 0);
    });
  return balances.some((each) => each > 0) && !balances.some((each) => each < 0) ? "rtl" : "auto";
}

export const setField = (field, value) => set(field, { value, dir: directionOf(value) });

// Browsers offer `clipboard` only to localhost and over HTTPS.
function copyByEvent(text) {
  const oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", oncopy);
  const wasCopied = document.execCommand("copy");
  document.removeEventListener("copy", oncopy);
  return wasCopied;
}

export async function copy(button, text) {
  const wasCopied =
    (await navigator.clipboard?.writeText(text).then(
      () => true,
      () => false,
    )) || copyByEvent(text);
  if (!wasCopied) return notify("The browser did not allow copying. Select the text and copy it yourself.");
  button.classList.add("copied");
  update({ announcement: "Copied." });
  setTimeout(() => button.classList.remove("copied"), 1200);
}

export function download(file) {
  const href = URL.createObjectURL(file);
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Safari ends a composition before it sends the key that ended it.
export const isKey = (event, key) => event.key === key && !event.isComposing && event.keyCode !== 229;
export const hasControl = (event) => event.ctrlKey || event.metaKey;
export const isSendKey = (event) => isKey(event, "Enter") && (hasControl(event) || (hasKeyboard && !event.shiftKey));
