"""Ops, types and attributes, with their folders and interfaces."""
