"""The SPIR-V back end, for Vulkan devices."""
