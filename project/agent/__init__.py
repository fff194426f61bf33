"""An example: an agent, whose number of steps is decided as it runs."""
