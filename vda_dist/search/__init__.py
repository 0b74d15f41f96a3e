"""Searching settings without target labels: spaces, trials, their ranking and the verdict."""
