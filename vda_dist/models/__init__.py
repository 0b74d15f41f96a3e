"""Backbones and layers, as plain torch modules."""
