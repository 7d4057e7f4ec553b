"""The `api` function: the REST API, its authentication and the event stream."""
