"""Measurements behind the figures in docs/accuracy.md. The tests run small versions of them."""
