"""The methods. Each has a module or a folder with its network, its stages and its losses."""
