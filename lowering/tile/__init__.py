"""Workgroup-level programs: the `tile` dialect and the means to write kernels in it."""
