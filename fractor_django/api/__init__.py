"""What callers do with durable work: enqueue, wait, cancel, replay, and operate queues."""
