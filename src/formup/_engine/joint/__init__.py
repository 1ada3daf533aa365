"""Joint units: one program on the controller does the work of many nodes, as a playbook does.

coverage   which of its nodes a run takes, and which are still owed the work
losses     when a node is owed it again
remote     how that program has its commands run on the nodes
"""
