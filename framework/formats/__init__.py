"""Containers, tensors and block codecs. Nothing here knows an architecture."""
