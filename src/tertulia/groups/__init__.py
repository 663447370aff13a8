"""Group chats: `run` is the loop, `rules` says who may speak, and `selection` picks among them."""
