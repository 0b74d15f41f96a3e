"""What the `parts.*` keys add to any method: motion, standardising by domain, and self-training."""
