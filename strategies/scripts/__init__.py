"""Scripts: what the user, the model and the tools do in one conversation with a live plugin."""
