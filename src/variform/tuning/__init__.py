"""Resolving the choices in schedules by measurement."""
