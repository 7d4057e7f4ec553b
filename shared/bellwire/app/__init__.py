"""The composition root, and the commands that REST, MCP and the command line share."""
