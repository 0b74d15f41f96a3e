"""A run's report: what is measured for it when training ends, and the page that shows it."""
