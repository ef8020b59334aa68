"""Finds out how a model writes its replies, and what its template takes."""
