"""The transport to nodes that only a worker inside their site can reach, over Temporal.

A run keeps a **line** to each worker that it uses: two ordered streams of frames. Whatever has
piled up goes as one piece, in a workflow of its own with one activity, so no payload, history or
number of pending activities grows with the work. A worker keeps nothing that matters. If a line
ends, the run asks the site's task queue for another and repeats its requests, and the nodes'
journals decide.
"""
