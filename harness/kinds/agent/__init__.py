"""The agent kind: turncheck plays the user, the model and the tools of an agent's own loop."""
