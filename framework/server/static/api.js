// Calls the server's OpenAI routes, and asks for the key when they want one.

import { $, recall, remember } from "./dom.js";

let key = recall("sessionStorage", "key", "");

function askForKey() {
  if (key) $("key-note").textContent = "That was not the key. Try again.";
  $("key").value = "";
  $("key-dialog").showModal();
  return new Promise((resolve) => $("key-dialog").addEventListener("close", resolve, { once: true }));
}

async function call(path, options = {}) {
  for (;;) {
    const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
    }
    await askForKey();
    key = $("key").validity.valid ? $("key").value.trim() : "";
    remember("sessionStorage", "key", key);
  }
}

export async function listModels() {
  return (await (await call("v1/models")).json()).data;
}

// Yields the events of a stream, in lists of those that arrived together.
export async function* stream(path, request, signal) {
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } });
  const response = await call(path, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection ended before the text did.");
    const frames = (rest + value).split("\n\n");
    rest = frames.pop();
    const data = frames.map((frame) => frame.slice("data: ".length));
    const events = data.filter((each) => each !== "[DONE]").map((each) => JSON.parse(each));
    yield events.filter((event) => !event.error);
    if (events.at(-1)?.error) throw new Error(events.at(-1).error.message);
    if (data.at(-1) === "[DONE]") return;
  }
}
