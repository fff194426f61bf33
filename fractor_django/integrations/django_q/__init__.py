"""django-q2 both ways: its tasks on our workers, or our queues on its cluster."""

from .broker import Broker

__all__ = ["Broker"]
