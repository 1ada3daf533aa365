"""What formup tells about plans and runs: the plan, the graph, live progress and timelines, as
values and as documents.
"""
