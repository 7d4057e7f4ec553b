"""One module per scenario, with `run_scenario(options) -> Table`; its docstring captions the table."""
