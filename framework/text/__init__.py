"""Vocabularies and tokenizers."""

import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)  # as for the package above
