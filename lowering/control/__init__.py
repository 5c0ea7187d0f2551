"""Branches and loops: from `scf` ops on tensors to a skeleton that calls straight-line stretches."""
