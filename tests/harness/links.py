"""What tests ask of an edge's link."""


def in_session(link):
    """A poll that names no holdings is answered at once, unless the session has been fenced off."""
    return link.next_assignment([], known_holdings="").HasField("holdings")
