"""The mock model's side of a conversation: tool calls, their arguments, summaries and scripted responses."""
