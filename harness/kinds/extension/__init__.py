"""The extension kind: a real host's session in a worker, the mock model's responses, and the conversation records."""
