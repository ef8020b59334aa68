"""Guesses at the next tokens. The model checks them all in one pass, and samples as it would without them."""
