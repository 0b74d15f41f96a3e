"""Cutting videos into the windows that a model classifies, and telling which of them are still."""
