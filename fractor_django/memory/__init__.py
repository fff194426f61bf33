"""The supervisor that keeps its work in memory. Nothing here imports Django."""
