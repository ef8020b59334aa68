"""Each API reads its fields into a `GenerationRequest`, and writes the chunks as its own `Reply`."""
