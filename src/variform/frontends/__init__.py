"""Ways in: models become tensor-level IR."""
