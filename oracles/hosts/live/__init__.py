"""The TypeScript driver that runs a real host's session."""
