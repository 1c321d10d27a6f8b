"""Measurements behind docs/benchmarks.md and docs/speed.md. Run `python -m benchmarks.<name>`."""
