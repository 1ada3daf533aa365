"""The code that runs on nodes. The controller sends it as text, and shares a few of its modules.

The runner is the process at the node's end of a link. To follow an attempt through it, read:

    loader, modules   start the runner from the node's cache, or from code that the controller sends
    logind            takes it out of a login session whose end would kill its workers
    server            answers the controller's requests, and ends when the link does
    worker            the detached process that runs attempts, and outlives the link
    attempt           starts, awaits or collects one attempt, as the journal decides
    journal           the record and the locks by which an attempt runs at most once
    context, hooks    what a job runs: one hook for each kind of action

It needs Python 3.6 and the standard library. Every node pays for every import at every run, so
`json`, `re`, `subprocess` and `typing` stay out of all but the hooks of slow tools, and
annotations are strings. Paths and environments are bytes, because a node's locale may be ASCII.
Docstrings cost nothing: `_transport.runner_code` removes them from what it sends.

File bundles are called `parcels` in requests, jobs and paths, which are stored and cannot change.
"""
