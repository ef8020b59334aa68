"""Embeddings and reranking: each text is read whole, and its final states are pooled into one result."""
