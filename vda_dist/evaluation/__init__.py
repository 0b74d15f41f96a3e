"""Prediction and accuracy."""
