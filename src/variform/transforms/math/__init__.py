"""Math functions as branch-free arithmetic, shared by every back end."""

from variform.transforms.math.expand import ExpandMath, expand_math

__all__ = ["ExpandMath", "expand_math"]
