"""Packing listed videos into a dataset, in a folder of the user's or in the cache."""
