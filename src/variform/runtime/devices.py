"""Finding devices by name."""

import platform
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import NamedTuple

from variform.errors import DeviceError
from variform.runtime.driver import Device, OpenDevices

# Each family's driver, which is imported only when it is asked for.
DRIVERS = {"cpu": "variform.runtime.cpu", "vulkan": "variform.runtime.vulkan"}
_ARCHITECTURES = {
    "linux": {"x86_64": "x86_64", "aarch64": "aarch64"},
    "darwin": {"x86_64": "x86_64", "arm64": "aarch64"},
    "win32": {"amd64": "x86_64"},
}


class NamedDevice(NamedTuple):
    name: str
    family: str
    device: Device


def architecture() -> str:
    """This machine's, by LLVM's name for it."""
    # On Windows this comes from an environment variable, which a service may lack.
    machine = platform.machine() or ("AMD64" if "(AMD64)" in sys.version else "")
    if machine.lower() not in _ARCHITECTURES.get(sys.platform, ()) or sys.maxsize < 2**32:
        raise DeviceError(
            "Variform runs on 64-bit Linux and macOS, on x86-64 and Arm, and on Windows on x86-64; "
            f"this is {sys.platform} on {machine}"
        )
    return _ARCHITECTURES[sys.platform][machine.lower()]


def check_system() -> None:
    architecture()


def family_devices(family: str, threads: int | None = None) -> Sequence[NamedDevice]:
    check_system()  # Elsewhere, even importing a driver may fail.
    open_devices: OpenDevices = import_module(DRIVERS[family]).open_devices
    return [
        NamedDevice(f"{family}:{number}" if number else family, family, device)
        for number, device in enumerate(open_devices(threads))
    ]


def find_device(name: str, threads: int | None) -> NamedDevice:
    """Takes "cpu", "vulkan" or "vulkan:1"."""
    family, colon, number = str(name).partition(":")
    if family not in DRIVERS or (colon and not number.isdecimal()):
        known = ", ".join(DRIVERS)
        raise DeviceError(f"unknown device {name!r}; use auto, {known}, or one like vulkan:1")
    devices = family_devices(family, threads)
    if int(number or 0) >= len(devices):
        found = ", ".join(f"{item.name} ({item.device.description})" for item in devices)
        raise DeviceError(f"there is no device {name!r}; this machine has {found or 'none'}")
    return devices[int(number or 0)]


def accelerators(families: Sequence[str]) -> Iterator[NamedDevice]:
    for family in families:
        try:
            devices = family_devices(family)
        except DeviceError:
            continue
        yield from (item for item in devices if item.device.is_accelerator)
