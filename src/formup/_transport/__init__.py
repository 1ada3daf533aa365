"""Reaches nodes: the system's ssh, or a local process, with a runner at the other end."""
