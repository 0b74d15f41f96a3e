"""Reading cameras and pipes as windows, through stalls and lost connections."""
