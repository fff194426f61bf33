"""The demo site's own pages, and a small shop that keeps its dashboard busy."""
