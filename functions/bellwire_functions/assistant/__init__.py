"""Tools with which an assistant manages a user's schedule, over MCP or plain function calling."""
