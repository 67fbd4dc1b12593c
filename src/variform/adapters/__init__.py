"""Variform behind other tools' interfaces."""
