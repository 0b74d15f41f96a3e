"""Cutting short MP4 files that players and browsers play out of recordings."""
