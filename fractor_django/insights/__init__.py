"""Read-only answers about the system: health, queues, errors and metrics."""
