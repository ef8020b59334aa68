"""The one request for texts that every API translates its own into."""
