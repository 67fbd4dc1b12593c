"""Running Transform scripts."""
