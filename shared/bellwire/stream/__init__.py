"""The change feed behind the event stream, which polls for the connected users."""
