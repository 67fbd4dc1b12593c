"""The Vulkan driver."""

from variform.runtime.vulkan.device import open_devices

__all__ = ["open_devices"]
