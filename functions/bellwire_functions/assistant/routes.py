"""Routes that serve the tools, over MCP and as plain JSON."""

from typing import Annotated, Any

from fastapi import Body, Depends, Request, Response

from bellwire_functions.api.dependencies import IdempotencyKey
from bellwire_functions.api.problems import describe_errors
from bellwire_functions.api.routing import create_authenticated_router
from bellwire_functions.assistant.tool_registry import ToolDefinition, ToolRegistry
from bellwire_functions.assistant.tools import ToolResult

router = create_authenticated_router("Assistant", prefix="")
Tools = Annotated[ToolRegistry, Depends(ToolRegistry)]


@router.get("/v1/tools")
def list_tools(tools: Tools) -> list[ToolDefinition]:
    """List the tools of `/mcp` for function calling. They include the current time: fetch them each turn."""
    return tools.list_definitions()


@router.post("/v1/tools/{name}", responses=describe_errors(404))
def call_tool(
    name: str, tools: Tools, key: IdempotencyKey, arguments: Annotated[dict[str, Any] | None, Body()] = None
) -> ToolResult:
    """Call a tool with the model's arguments as the body. A rejected call is a 200 with `error` set."""
    return tools.call_tool(name, arguments or {}, key)


async def _read_body(request: Request) -> bytes:
    return await request.body()


@router.post("/mcp", include_in_schema=False)
def serve_mcp(tools: Tools, body: Annotated[bytes, Depends(_read_body)]) -> Response:
    from bellwire_functions.assistant.server import McpResponse  # The SDK would slow every cold start.

    return McpResponse(tools, body)
