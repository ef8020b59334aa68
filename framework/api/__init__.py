"""The public objects, put together from the layers below."""
