// Text reaches the page only through `textContent` and `append`, so it never becomes markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// A browser may refuse storage, or have no room left. The page then only forgets.
export function remember(storage, name, value) {
  try {
    window[storage].setItem(`framework.${name}`, JSON.stringify(value));
  } catch {}
}

export function recall(storage, name, fallback) {
  try {
    return JSON.parse(window[storage].getItem(`framework.${name}`)) ?? fallback;
  } catch {
    return fallback;
  }
}
