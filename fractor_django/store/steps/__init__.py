"""The records of steps and waits, and the events that end those waits."""
