"""Brings the units of a run to their hosts. `table.py` has the executor for each kind of host."""
