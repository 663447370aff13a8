"""Group chats: `manager` runs the rounds, `rules` says who may speak, and `selection` picks among them."""
