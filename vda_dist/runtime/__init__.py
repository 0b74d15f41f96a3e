"""Where a job runs (on Ray, or in this process), and its metrics endpoint."""
