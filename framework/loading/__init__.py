"""From a model's name to an identified checkpoint, and from that to a GGUF file."""
