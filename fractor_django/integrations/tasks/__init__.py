"""A backend for Django's Tasks API."""

from .backend import Backend

__all__ = ["Backend"]
