"""Containers, tensors and block codecs. Nothing here knows an architecture."""

import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)  # as for the package above
