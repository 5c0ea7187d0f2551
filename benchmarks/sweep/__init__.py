"""Every op family at a small and a large size. Each module here lists its own in `FAMILIES`."""
