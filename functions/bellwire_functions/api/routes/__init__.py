"""One module per resource. A route parses the request, calls a command and builds the response."""
