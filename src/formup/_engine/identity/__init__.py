"""Tells which machine a name leads to, and keeps the state's records under the right names."""
