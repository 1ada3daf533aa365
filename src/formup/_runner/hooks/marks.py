"""The comment by which a file in /etc names a task that has written it."""

MARK = b"# Written by formup for "


def mark_of(stack: str, owner: str) -> bytes:
    """Return the line that names a task, by its label."""
    return MARK + ('the task "%s" of the stack "%s".\n' % (owner, stack)).encode()
