"""Work, workers, results, errors and stored values. Nothing here imports Django."""
