"""Working with the frames of videos. Decoding processes import this package, so nothing in it needs torch."""
