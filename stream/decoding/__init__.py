"""From messages and cells to columns of floats."""
