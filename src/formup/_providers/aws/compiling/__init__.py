"""Compiles the `aws` keys. It never calls AWS: what exists there comes as a survey."""
