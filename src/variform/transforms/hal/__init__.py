"""From dispatches on tensors to a host program of hal ops."""
