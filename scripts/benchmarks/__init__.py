"""Measurements of speed and memory, which depend on the machine."""
