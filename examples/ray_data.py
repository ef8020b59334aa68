"""Answers or embeds each line of text files, with Ray Data: python ray_data.py chat|embed IN OUT CPUS"""

import sys

import ray

import framework


def load(name):
    # Ray counts a worker's CPUs but does not hold it to them, so the default would be the whole machine.
    cpus = ray.get_runtime_context().get_assigned_resources()["CPU"]
    return framework.load(name, threads=int(cpus))


class Chat:
    def __init__(self):
        self.model = load("HuggingFaceTB/SmolLM2-135M-Instruct")

    def __call__(self, batch):
        conversations = [[{"role": "user", "content": text}] for text in batch["text"]]
        replies = self.model.chat_batch(conversations, temperature=0, max_tokens=32)
        return {**batch, "reply": [reply.text for reply in replies]}


class Embed:
    def __init__(self):
        self.model = load("sentence-transformers/all-MiniLM-L6-v2")

    def __call__(self, batch):
        return {**batch, "vector": self.model.embed(batch["text"], truncate=True)}


job, source, target, cpus = sys.argv[1:]
# Ray would make one block of up to 128 MB of text, and give it all to one worker.
lines = ray.data.read_text(source).repartition(target_num_rows_per_block=32)
results = lines.map_batches(
    {"chat": Chat, "embed": Embed}[job],
    batch_size=32,
    num_cpus=int(cpus),
    compute=ray.data.ActorPoolStrategy(min_size=1),  # it grows as far as the work and the cluster allow
)
results.write_parquet(target, min_rows_per_file=10_000)
