"""Reaches nodes, and has the runner on each one carry out attempts.

From the engine down:

    runners   the `Transport`; repeats a request on a new link whenever one is lost
    pool      keeps one link to each node in use
    dialer    makes a link: by ssh, as a local process, or through a pulling node's agent
    link      one connection, which ends when it closes or falls silent
    channel   requests and replies with one runner on that link

`runners` tells how an attempt survives a lost link. `sites` is a second `Transport`, which passes
each call to a worker that has the first.
"""
