"""Noise, mechanisms, and the encoders that prepare a value for them."""
