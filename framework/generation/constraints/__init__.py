"""Holds a text to a JSON schema, a regular expression, a GBNF grammar, or a form composed of those.

A caller describes the form with `parts`, and a `constraint.Constraint` follows one text through it.
"""
