"""Gets work to hosts and results back: attempts, which are recorded, and queries, which are not."""
