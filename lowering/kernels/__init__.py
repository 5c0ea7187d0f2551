"""The kernel algorithms, each written once as a tile program, and the pass that applies them."""
