"""What `ferrule-expand-math` writes out. Nothing here needs `math.fma` to be fused."""
