// The saved conversations, in IndexedDB. A record has the `conversation`, and for each of its fields a stamp that
// tells which tab wrote it last, and when.

const STORE = "conversations";
let opened = null;

// The fields that hold the user's work. Of the others, the latest value wins.
export const WORK = ["messages", "text", "draft", "edit", "system", "title"];

export const isBy = (stamp, tab) => Boolean(stamp?.startsWith(`${tab}.`));

function connect() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("framework", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE, { keyPath: "conversation.id" });
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

// Gives what `decide` makes of what `ask` finds, all in one transaction.
async function transact(mode, ask, decide = (found) => found) {
  try {
    const transaction = (await (opened ??= connect())).transaction(STORE, mode);
    const store = transaction.objectStore(STORE);
    return await new Promise((resolve, reject) => {
      let result;
      ask(store).onsuccess = ({ target }) => {
        try {
          result = decide(target.result, store);
        } catch (error) {
          reject(error);
        }
      };
      transaction.oncomplete = () => resolve(result);
      transaction.onabort = () => reject(transaction.error ?? new Error("aborted"));
    });
  } catch (error) {
    opened = null; // clearing the site's data closes the connection
    throw error;
  }
}

export const readAll = () => transact("readonly", (store) => store.getAll());
export const read = (id) => transact("readonly", (store) => store.get(id));

// False if another tab has changed it since its stamps were `known`.
export function erase(id, known = {}) {
  const eraseIfKnown = (found, store) =>
    Object.entries(found?.stamps ?? {}).every(([name, stamp]) => stamp === known[name]) && Boolean(store.delete(id));
  return transact("readwrite", (store) => store.get(id), eraseIfKnown);
}

export function wouldReplaceWork({ fields, known, tab }, { stamps }) {
  return fields.some((name) => WORK.includes(name) && stamps[name] !== known[name] && !isBy(stamps[name], tab));
}

// Writes these `fields`, whose stamps were `known`. False if that would replace another tab's work.
export function write({ conversation, fields, known, tab, stamp }) {
  const merge = (found = { conversation, stamps: known }, store) => {
    if (wouldReplaceWork({ fields, known, tab }, found)) return false;
    for (const name of fields) {
      found = {
        conversation: { ...found.conversation, [name]: conversation[name] },
        stamps: { ...found.stamps, [name]: stamp },
      };
    }
    store.put(found);
    return true;
  };
  return transact("readwrite", (store) => store.get(conversation.id), merge);
}
