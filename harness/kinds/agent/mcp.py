"""turncheck's tool for an ACP agent, served over MCP's streamable HTTP transport with plain JSON replies."""

from collections.abc import Callable

from aiohttp import web

from turncheck.harness.kinds.agent.transport import ToolProvider
from turncheck.harness.workers.codec import decode_json, encode_json
from turncheck.strategies.model.rows import Entry

SERVER_NAME, TOOL_NAME = "turncheck", "inspect_file"
TOOL_SCHEMA: Entry = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
# It has no `readOnlyHint`, so that agents ask for permission.
_TOOL = {"name": TOOL_NAME, "description": "Return the content of a file.", "inputSchema": TOOL_SCHEMA}
_PROTOCOL_VERSIONS = ("2025-06-18", "2025-11-25", "2025-03-26", "2024-11-05")
_METHOD_NOT_FOUND = -32601


class McpServer:
    def __init__(self, get_tools: Callable[[], ToolProvider | None]) -> None:
        """Store `get_tools`, which returns the open conversation, or None."""
        self._get_tools = get_tools

    async def _build_result(self, method: str, params: Entry) -> Entry | None:
        if method == "initialize":
            version = params.get("protocolVersion")
            return {
                "protocolVersion": version if version in _PROTOCOL_VERSIONS else _PROTOCOL_VERSIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": SERVER_NAME, "version": "1"},
            }
        if method == "tools/call" and (tools := self._get_tools()):
            text, is_error = await tools.call_tool(TOOL_NAME, params.get("arguments"))
            return {"content": [{"type": "text", "text": text}], "isError": is_error}
        return {"tools/list": {"tools": [_TOOL]}, "ping": {}}.get(method)

    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "POST":
            return web.Response(status=405)
        try:
            message = decode_json(await request.read())
            method, params = message.get("method"), dict(message.get("params") or {})
        except (ValueError, AttributeError, TypeError):
            return web.Response(status=400, text="the body must be one JSON-RPC message")
        if "id" not in message or not isinstance(method, str):
            return web.Response(status=202)
        result = await self._build_result(method, params)
        error = {"code": _METHOD_NOT_FOUND, "message": "Method not found"}
        reply = {"jsonrpc": "2.0", "id": message["id"], **({"error": error} if result is None else {"result": result})}
        return web.Response(body=encode_json(reply), content_type="application/json")
