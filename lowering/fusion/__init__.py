"""Chooses which ops share a kernel, and outlines each group as a dispatch."""
