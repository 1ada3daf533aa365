"""Joins what providers plan to what the cluster compiler makes of the tasks."""
