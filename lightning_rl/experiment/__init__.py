"""Fit, evaluate, load, collect, prune, quantize, sweep, compare and export."""
