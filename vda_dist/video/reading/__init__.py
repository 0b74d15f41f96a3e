"""Reading a video file or a folder of frames as upright frames at a constant rate."""
