"""The `ferrule` dialect, and the means to define dialects in Python."""
