"""What exists only to carry a name of classic AutoGen or AG2: thin adapters over our own classes."""
