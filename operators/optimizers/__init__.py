"""Constrained fitting: losses, constraints, and the four methods."""
