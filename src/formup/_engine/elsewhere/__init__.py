"""Units whose work runs on other hosts than their node, as `at` asks.

Such a unit makes one attempt on each of its hosts, one after another. So it holds one host's turn
at a time, which rules out deadlock, and has at most one open attempt, like any other unit.
"""
