"""Estimators that turn private reports into values with intervals."""
