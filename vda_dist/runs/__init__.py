"""A run's folder and its stored files, building its network, and turning videos into that network's answers."""
