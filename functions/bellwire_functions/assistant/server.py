"""The MCP server, over stateless streamable HTTP."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from bellwire.errors import NotFoundError
from bellwire_functions.api.problems import to_api_error
from bellwire_functions.assistant.tool_registry import ToolDefinition, ToolRegistry

T = TypeVar("T")

logging.getLogger("mcp").setLevel(logging.WARNING)  # At INFO, each request logs a server start and stop.


class McpResponse(Response):
    """A response that runs a new MCP server for one request.

    functions-framework runs no lifespan hook in which a shared server could start, and the instructions
    differ by user and by minute.
    """

    def __init__(self, registry: ToolRegistry, request_body: bytes) -> None:
        super().__init__()
        self._registry = registry
        self._pending_messages: list[Message] = [{"type": "http.request", "body": request_body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_message() -> Message:
            return self._pending_messages.pop() if self._pending_messages else await receive()

        server: Server[Any] = Server(
            "bellwire",
            version="1",
            instructions=self._registry.instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        manager = StreamableHTTPSessionManager(server, stateless=True, json_response=True)
        async with manager.run():
            await manager.handle_request(scope, receive_message, send)

    async def _list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                _convert_definition(definition)
                for definition in await _run_in_thread(self._registry.list_definitions)
            ]
        )

    async def _call_tool(self, _context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await _run_in_thread(lambda: self._registry.call_tool(params.name, params.arguments or {}))
        return types.CallToolResult(
            content=[types.TextContent(text=result.text)],
            structured_content=result.model_dump(mode="json"),
            is_error=result.error is not None,
        )


async def _run_in_thread(function: Callable[[], T]) -> T:
    try:
        return await run_in_threadpool(function)
    except Exception as error:
        code = types.INVALID_PARAMS if isinstance(error, NotFoundError) else types.INTERNAL_ERROR
        raise MCPError(code, str(to_api_error(error))) from None


def _convert_definition(definition: ToolDefinition) -> types.Tool:
    return types.Tool(
        name=definition.name,
        description=definition.description,
        input_schema=definition.parameters,
        annotations=types.ToolAnnotations(
            read_only_hint=definition.read_only,
            destructive_hint=definition.destructive,
            open_world_hint=False,
        ),
        _meta={"personal": definition.personal},
    )
