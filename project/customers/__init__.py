"""A durable import of customer files: the demo of fractor_django."""
