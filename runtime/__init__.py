"""Loads and runs compiled programs. Never imports the compiler."""
