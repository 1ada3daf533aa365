"""Keeps a cluster in service while it changes: who may go next, who is healthy, and who leads."""
