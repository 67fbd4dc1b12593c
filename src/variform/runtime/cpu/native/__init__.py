"""Running compiled host programs."""
