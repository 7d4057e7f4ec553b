"""The application layer, shared by REST, MCP and the command line. There is one module per resource.

A command takes a `Context`. It authorizes the caller, runs in a transaction, and schedules wake-ups after
the commit if it created work.
"""
