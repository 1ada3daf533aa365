"""Turns results and events into text for people."""
