"""The cuda target: NVVM and PTX, with TMA and wgmma on Hopper."""
