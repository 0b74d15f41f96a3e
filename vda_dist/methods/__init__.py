"""One module a method: its network, stages and losses."""
