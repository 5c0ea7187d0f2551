"""The stages from the `ferrule` dialect to a compiled program."""
