"""Keeps the rows of declared schedules in step with the code, and fires all that are due."""
