"""The wgpu target: SPIR-V that any Vulkan, Metal or DirectX adapter can run."""
