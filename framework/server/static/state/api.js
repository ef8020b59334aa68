// Calls the server.

import { recall, remember } from "../storage/local.js";

let key = recall("sessionStorage", "key", "");

// `status` is 0 where the connection failed.
export class ServerError extends Error {
  constructor(status, { message = `it answered with status ${status}`, code } = {}) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export const hasKey = () => Boolean(key);

export function setKey(given) {
  key = given;
  remember("sessionStorage", "key", key);
}

function lost() {
  throw new ServerError(0);
}

async function call(path, { type = "application/json", ...options } = {}) {
  const headers = { "content-type": type, ...(key && { authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers }).catch(lost);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ServerError(response.status, body?.error ?? {});
}

const json = async (path, options) => (await call(path, options)).json().catch(lost);

// Another program may have taken the port, and its list would lack what the page draws.
export async function listModels() {
  const cards = (await json("v1/models"))?.data;
  return Array.isArray(cards) && cards.every((card) => card?.info?.task) ? cards : lost();
}

export async function parseMarkdown(text) {
  return (await json("page/markdown", { method: "POST", type: "text/markdown", body: text })).blocks;
}

// Half of a character can come from a paste or a cut, and no tokenizer takes it.
export const toJson = (value, indent) =>
  JSON.stringify(value, (_, each) => (typeof each === "string" ? each.toWellFormed() : each), indent);

export async function* stream(path, request, signal) {
  const body = toJson({ ...request, stream: true, stream_options: { include_usage: true } });
  const response = await call(path, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(lost);
    if (done || signal.aborted) lost();
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new ServerError(500, event.error);
      yield event;
    }
  }
}

// A choice's text and the scores of its tokens, from either of the API's two forms.
export function readChoice({ text, delta, logprobs }) {
  const scores =
    logprobs?.content?.map(({ token, logprob, top_logprobs }) => ({
      token,
      logprob,
      others: top_logprobs.map((each) => [each.token, each.logprob]),
    })) ??
    logprobs?.tokens?.map((token, index) => ({
      token,
      logprob: logprobs.token_logprobs[index],
      others: Object.entries(logprobs.top_logprobs[index]).sort((a, b) => b[1] - a[1]),
    }));
  return { text: text ?? delta?.content ?? "", reasoning: delta?.reasoning_content ?? "", scores: scores ?? [] };
}
