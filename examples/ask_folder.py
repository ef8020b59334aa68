"""Answers a question from a folder of text: python ask_folder.py FOLDER QUESTION [CHAT_MODEL]"""

import sys
from pathlib import Path

import framework

folder, question, *chat_model = sys.argv[1:]
files = sorted(path for path in Path(folder).rglob("*") if path.suffix in (".md", ".txt"))
passages = [
    (path.name, text) for path in files for text in path.read_text("utf-8").split("\n\n") if text.strip()
]

# Embeddings narrow the search down to 20 passages. Keep the vectors, and this part is done only once.
with framework.load("sentence-transformers/all-MiniLM-L6-v2") as embedder:
    vectors = embedder.embed([text for _, text in passages], prompt_name="document", truncate=True)
    likeness = vectors @ embedder.embed(question, prompt_name="query")
near = [passages[index] for index in (-likeness).argsort()[:20]]

# A reranker reads each of those together with the question, which is slower and more exact.
with framework.load("cross-encoder/ms-marco-MiniLM-L6-v2") as reranker:
    scores = reranker.rerank(question, [text for _, text in near], truncate=True)
best = "\n\n".join("[{}] {}".format(*near[index]) for index in (-scores).argsort()[:3])
print(best)

for name in chat_model:
    with framework.load(name) as model:
        asked = f"{best}\n\nAnswer from these passages, in one sentence: {question}"
        print(
            "\nAnswer:", model.chat([{"role": "user", "content": asked}], temperature=0, max_tokens=60).text
        )
