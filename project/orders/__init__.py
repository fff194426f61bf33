"""An example: an order flow with undos, an approval, limits, a fallback and a child workflow."""
