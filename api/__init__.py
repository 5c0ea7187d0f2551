"""Ferrule: a tensor compiler in Python on MLIR."""
