"""Lowers tile programs to what each thread does."""
