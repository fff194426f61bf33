"""The pool of child processes under both supervisors. Nothing here imports Django."""
