"""Chooses each dispatch's schedule from a cost model, without running anything."""
