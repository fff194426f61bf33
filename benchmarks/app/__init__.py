"""The Django app that holds the jobs of our side."""
