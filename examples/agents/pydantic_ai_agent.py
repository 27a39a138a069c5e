"""A pydantic-ai agent that stores its messages after each run. It needs pydantic-ai-slim[openai]."""

from pathlib import Path

from pydantic_ai import Agent, ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def create_session(context):
    async def read(path: str) -> str:
        """Return the content of a file."""
        return await context.call_tool("read", {"path": path})

    provider = OpenAIProvider(base_url=context.base_url, api_key=context.api_key)
    agent = Agent(OpenAIChatModel(context.model, provider=provider), tools=[read])
    store = Path(context.state_directory, "messages.json")

    async def send(prompt):
        history = ModelMessagesTypeAdapter.validate_json(store.read_bytes()) if store.exists() else []
        store.write_bytes((await agent.run(prompt, message_history=history)).all_messages_json())

    return send
