"""Person boxes, from motion, from a detector or from the user's file."""
