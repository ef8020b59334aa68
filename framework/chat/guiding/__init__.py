"""Holds a reply to its form while it is written: the budget of reasoning, the schemas, the calls."""
