"""An example: an order flow with limits, a fallback, a condition and a child workflow."""
