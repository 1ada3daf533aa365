"""The types of resource."""
