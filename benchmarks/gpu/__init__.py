"""The first run on a real GPU: every variant is checked, and the best races PyTorch."""
