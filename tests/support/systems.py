"""Marks for tests that not every operating system can run."""

import sys

import pytest


def on_linux(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"{reason}, which only Linux has")
