"""The queues that race. Each module has a `System`, and is imported only by its own trials."""
