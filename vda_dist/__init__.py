"""Unsupervised video domain adaptation."""
