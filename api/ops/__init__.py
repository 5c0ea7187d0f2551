"""NumPy's functions, a module per family, as compositions of the dialect's primitives."""
