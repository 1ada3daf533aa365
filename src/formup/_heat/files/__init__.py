"""Reads templates and environments, and renders the Jinja trees that they may come from."""
