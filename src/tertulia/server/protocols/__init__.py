"""Other front ends: OpenAI's chat API, AG-UI and A2A. Each only translates, through `requests` and `updates`."""
