"""Model calls: config lists, providers, caching and usage. Nothing here knows what an agent is."""
