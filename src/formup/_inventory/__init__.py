"""The nodes of a cluster, with their roles and groups, and the targets that select among them."""
