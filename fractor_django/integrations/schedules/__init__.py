"""Schedules, kept in django-q2's `Schedule` table and fired by `fractor_worker`."""
