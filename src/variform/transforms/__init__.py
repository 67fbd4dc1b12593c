"""Passes, and the functions behind them."""
