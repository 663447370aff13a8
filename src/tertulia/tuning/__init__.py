"""The inference API of AutoGen 0.1, and the search for its best settings."""
