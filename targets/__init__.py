"""What each device can do, and how kernels become its binaries."""
