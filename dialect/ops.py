"""Importing this module adds every family of ops to the `ferrule` dialect."""

from ferrule.dialect import attention, elementwise, indexing, reduction, shape

__all__ = ["attention", "elementwise", "indexing", "reduction", "shape"]
