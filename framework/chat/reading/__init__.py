"""Splits a reply into reasoning, text and calls while it streams."""
