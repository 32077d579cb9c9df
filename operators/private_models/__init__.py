"""Models whose features and target are all private."""
