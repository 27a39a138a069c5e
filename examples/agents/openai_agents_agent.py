"""The OpenAI Agents SDK, with a `SQLiteSession`. It needs openai-agents, and `--lane responses`."""

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, SQLiteSession, function_tool
from openai import AsyncOpenAI


def create_session(context):
    @function_tool
    async def read(path: str) -> str:
        """Return the content of a file."""
        return await context.call_tool("read", {"path": path})

    model = OpenAIResponsesModel(context.model, AsyncOpenAI(base_url=context.base_url, api_key=context.api_key))
    agent = Agent(name="reader", model=model, tools=[read])
    session = SQLiteSession(context.session_id, f"{context.state_directory}/session.db")

    async def send(prompt):
        await Runner.run(agent, prompt, session=session, run_config=RunConfig(tracing_disabled=True))

    return send
