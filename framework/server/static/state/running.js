// Runs a generation, and says how it went. A job is a chat's reply or a text's continuation:
//
//   path, request()   what to ask
//   shorten()         leaves out the older part of the prompt, or is false if nothing can go
//   write(run, piece) adds to the conversation, which it must leave alone until there is something to add
//   end(run, ending)  is called if it wrote, and gives the text to read out
//   replaces          the index of the first message that its reply will take the place of

import { ServerError, readChoice, stream } from "./api.js";
import { canWrite, modelOf, refreshModels } from "./models.js";
import { showPanel } from "./panels.js";
import { problems, samplingOptions } from "./settings.js";
import { current, state, update } from "./store.js";

export const ALTERNATIVES = 5;
export const ENDINGS = {
  limit: "The token limit was reached.",
  context: "The context is full. To continue, the model will leave out the older part.",
  stopped: "You stopped it here.",
  shutdown: "The server stopped.",
  lost: "The server stopped, or the connection to it was lost.",
  failed: "An error ended it here.",
  unfinished: "This reply is unfinished.",
  unanswered: "The model reasoned, but gave no answer.",
};
const NOTHING = "The model ended without writing anything. Retry, or change the text, the stop strings or the model.";
const TOO_LONG =
  "This is more than the model's context holds. Shorten the message or the system message, or choose another model.";

export const stop = () => state.runs.get(state.currentId)?.controller.abort();

export function mayStart() {
  if (state.runs.has(state.currentId)) return false;
  const [field, problem] = Object.entries(problems(current().kind))[0] ?? [];
  if (!field) return true;
  showPanel("settings", true);
  update({ focus: field, announcement: problem });
  return false;
}

const isTooLong = ({ code, status }) => code === "context_length_exceeded" || status === 413;

function explain(error) {
  if (isTooLong(error)) return TOO_LONG;
  if (error.status === 0) return "The server cannot be reached. Start it, then press Retry.";
  if (error.status === 401) return "The server needs its API key. Enter it, then press Retry.";
  if (error.code !== "model_not_found") return `The server could not answer: ${error.message}`;
  if (state.models.some(canWrite)) return "The server no longer has that model. Choose another, then press Retry.";
  return "The server has no model that writes. Get one with “framework pull”, then press Retry.";
}

function endingOf(run, { finish_reason, cancelled }, options) {
  if (cancelled) return "shutdown";
  if (finish_reason !== "length") return null;
  const { completion_tokens, total_tokens } = run.usage;
  const context = state.models.find((each) => each.id === run.model)?.context_length;
  const hasRoom = completion_tokens > 0 && total_tokens < context - 1; // then the limit was the server's own
  return completion_tokens === options.max_tokens || hasRoom ? "limit" : "context";
}

async function follow(run, job, options) {
  let last, refreshed;
  let held = []; // the scores of tokens whose text has not come yet
  for await (const event of stream(job.path, { ...options, ...job.request() }, run.controller.signal)) {
    refreshed ??= refreshModels(); // the model may just have been loaded
    Object.assign(run, { model: event.model, usage: event.usage, timings: event.timings });
    for (const choice of event.choices) {
      const { text, reasoning, scores } = readChoice((last = choice));
      held.push(...scores);
      if (!text && !reasoning) continue;
      run.count += held.length || 1;
      run.started ??= performance.now();
      job.write(run, { text, reasoning, score: held.sort((a, b) => a.logprob - b.logprob)[0] });
      held = [];
    }
  }
  if (last.finish_reason === "length") await refreshed;
  return endingOf(run, last, options);
}

async function followShortening(run, job, options) {
  for (;;) {
    try {
      const ending = await follow(run, job, options);
      if (ending !== "context" || run.hasWritten || !job.shorten()) return ending;
    } catch (error) {
      if (run.hasWritten || !isTooLong(error) || !job.shorten()) throw error;
    }
  }
}

async function outcomeOf(run, job, options) {
  try {
    const ending = await followShortening(run, job, options);
    if (run.hasWritten) return { ending };
    return { error: { context: TOO_LONG, shutdown: ENDINGS.shutdown }[ending] ?? NOTHING };
  } catch (error) {
    if (run.controller.signal.aborted) return { ending: "stopped" };
    run.controller.abort();
    if (!(error instanceof ServerError)) console.error(error);
    if (error.status === 401) update({ asksKey: true });
    const refreshed = refreshModels();
    if (error.code === "model_not_found") await refreshed;
    if (error.code === "stopped") return { ending: "shutdown", error: ENDINGS.shutdown };
    return run.hasWritten && error.status === 0 ? { ending: "lost" } : { ending: "failed", error: explain(error) };
  }
}

// `again` is what Retry does if the job writes nothing.
export async function generate(job, again) {
  const conversation = current();
  const model = modelOf(conversation)?.id ?? conversation.model;
  const run = { id: conversation.id, controller: new AbortController(), replaces: job.replaces, model, count: 0 };
  state.runs.set(run.id, run);
  state.outcomes.delete(run.id);
  update({ announcement: "The model is writing." });
  const { ending, error } = await outcomeOf(run, job, { ...samplingOptions(conversation.kind), model });
  state.runs.delete(run.id);
  const { usage, timings, hasWritten } = run;
  state.outcomes.set(run.id, { ending, error, usage, timings, again: hasWritten ? null : again });
  const written = hasWritten ? job.end(run, ending) : "";
  update({ announcement: `${written} ${error ? "" : (ENDINGS[ending] ?? "")}` });
}
