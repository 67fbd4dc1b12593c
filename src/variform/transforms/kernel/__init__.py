"""Turning a kernel's structured ops into loops and vectors, for every kind of device."""
