"""All that the CPU driver needs from an operating system, with a file for each."""

import sys

from variform.runtime.cpu.systems.interface import System

system: System
if sys.platform == "win32":
    from variform.runtime.cpu.systems.windows import Windows

    system = Windows()
elif sys.platform == "darwin":
    from variform.runtime.cpu.systems.macos import MacOS

    system = MacOS()
else:
    from variform.runtime.cpu.systems.linux import Linux

    system = Linux()
