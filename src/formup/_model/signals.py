"""Where the server takes signals, and with which token.

A handle is such a place. A front end makes handles up, and the state checks their tokens.
"""

# The entry of a stack's metadata that has this name and a handle's path holds that handle.
HANDLE_MARK = "handle "


def handle_token_subject(handle: str) -> str:
    """Return the text whose keyed digest is a handle's token."""
    return f"credential handle {handle}"


def handles_url(server: str) -> str:
    """Return the URL under which a server has its handles."""
    return f"{server}/handles/"
