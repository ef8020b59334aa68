"""The HTTP APIs and the web page. Needs the extra `server`."""

from framework.server.app import create_app
from framework.server.offers import Offer
from framework.server.settings import Settings

__all__ = ["Offer", "Settings", "create_app"]
