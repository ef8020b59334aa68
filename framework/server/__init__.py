"""OpenAI's and KoboldAI's HTTP APIs, and a web page, over loaded models. Needs the extra `server`."""

from framework.server.app import create_app
from framework.server.offers import Offer
from framework.server.settings import Settings

__all__ = ["Offer", "Settings", "create_app"]
