"""`vda demo`: generated videos whose answer is known, and the job that trains on them."""
