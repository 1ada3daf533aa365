"""The `hiera` action, and the choice of the data files that each node gets."""
