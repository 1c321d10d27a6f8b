"""Measurements behind docs/benchmarks.md. Run each module with `python -m benchmarks.<name>`."""
