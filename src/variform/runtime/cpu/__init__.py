"""The CPU driver."""

from variform.runtime.cpu.device import open_devices

__all__ = ["open_devices"]
