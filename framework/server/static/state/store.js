// All that the page knows. Actions change it through this module, and the views only draw it.

export const state = {
  conversations: new Map(), // by id. A conversation is never changed in place, so views compare by identity
  currentId: null,
  settings: {},
  models: [],
  server: "connecting", // or "up", "down", "locked"
  asksKey: false,
  runs: new Map(), // the generations under way, by conversation
  outcomes: new Map(), // how the latest one went, by conversation
  marks: new Map(), // the probabilities of tokens, by message or text
  continuations: new Map(), // the latest of each text
  notices: [], // each with its `text`, and perhaps an `undo` that holds while `isPossible()`
  storageFaults: new Map(), // why something is not saved, by the kind of storage
  panels: { list: false, settings: false },
  search: "",
  renaming: null,
  focus: null, // the id of the element that is to get it
  announcement: "", // for screen readers
};

const REST = 5; // times as long as the last drawing took
const LONGEST_REST = 1000; // milliseconds

const observers = [];
const changeObservers = [];
const scheduled = new Set();
let drawingTime = 0;

export const observe = (observer) => observers.push(observer);
export const observeChanges = (observer) => changeObservers.push(observer);
export const current = () => state.conversations.get(state.currentId);

function schedule(later) {
  if (scheduled.has(later)) return;
  scheduled.add(later);
  later(() => {
    scheduled.delete(later);
    const started = performance.now();
    for (const observer of observers) observer();
    drawingTime = performance.now() - started;
  });
}

// A browser lays out all of a growing block again each time, so the longer that takes, the rarer it is done.
function atLeisure(task) {
  setTimeout(() => requestAnimationFrame(task), Math.min(REST * drawingTime, LONGEST_REST));
}

export function update(fields = {}) {
  Object.assign(state, fields);
  schedule(queueMicrotask);
}

// Changes a conversation, or adds one. Streamed changes are drawn several at a time.
export function change(id, fields, { isStreamed = false } = {}) {
  state.conversations.set(id, { ...state.conversations.get(id), ...fields });
  for (const observer of changeObservers) observer(id);
  schedule(isStreamed ? atLeisure : queueMicrotask);
}

export function notify(text, undo = null, isPossible = () => true) {
  update({ notices: [...state.notices.filter((each) => each.undo), { text, undo, isPossible }] });
}

export const latestNotice = () => state.notices.findLast((each) => each.isPossible());
export const dismissNotices = () => update({ notices: [] });

export function undo() {
  const notice = latestNotice();
  if (!notice?.undo) return;
  update({ notices: state.notices.filter((each) => each !== notice), announcement: "Undone." });
  notice.undo();
}

// The undo lapses once one of these fields changes again, since it would then destroy newer work.
export function changeUndoably(id, fields, text) {
  const before = state.conversations.get(id);
  const names = Object.keys(fields);
  const isUnchanged = () => names.every((name) => state.conversations.get(id)?.[name] === fields[name]);
  const restore = () => change(id, Object.fromEntries(names.map((name) => [name, before[name]])));
  change(id, fields);
  notify(text, restore, () => !state.runs.has(id) && isUnchanged());
}
