"""The one loop that runs every method, its DeepSpeed engine and its checkpoints."""
