"""HTTP, whatever the API: bodies in, JSON and streams out, and errors. Nothing here knows a model."""
