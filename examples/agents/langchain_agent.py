"""LangChain's `create_agent`, with a SQLite checkpointer. It needs langchain, langchain-openai and
langgraph-checkpoint-sqlite.
"""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


def create_session(context):
    async def read(path: str) -> str:
        """Return the content of a file."""
        return await context.call_tool("read", {"path": path})

    model = ChatOpenAI(model=context.model, base_url=context.base_url, api_key=context.api_key, use_responses_api=False)

    async def send(prompt):
        async with AsyncSqliteSaver.from_conn_string(f"{context.state_directory}/session.db") as checkpointer:
            agent = create_agent(model, [read], checkpointer=checkpointer)
            await agent.ainvoke({"messages": [prompt]}, {"configurable": {"thread_id": context.session_id}})

    return send
