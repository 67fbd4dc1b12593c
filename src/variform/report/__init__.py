"""A profile for people to look at: one HTML page, or a trace for Perfetto."""
