"""Durable work: the supervisor's side (claim, record, rescue) and the child's (one attempt)."""
