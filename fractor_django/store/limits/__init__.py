"""Decides which work may start: limits, order, turns among fair keys, and a map's `concurrency`."""
