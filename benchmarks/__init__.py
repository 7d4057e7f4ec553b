"""Speed and memory benchmarks, run with `python -m benchmarks`."""
