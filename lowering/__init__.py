"""Passes from the `ferrule` dialect down to `gpu` kernels."""
