"""Programs written with Ferrule. The tests and benchmarks share their models."""
