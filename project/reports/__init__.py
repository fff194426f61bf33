"""An example: a report over regions and data types, as a matrix of jobs."""
