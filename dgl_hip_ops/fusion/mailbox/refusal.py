"""How a call on the ragged mailbox is given up."""


class NeedsBucketsError(Exception):
    """The reduce function must be called for each degree in turn. The message says what it does, after "it"."""


def require(condition: object, otherwise: str = "mixes nodes, or depends on the order or number of messages") -> None:
    """Gives the call up unless the condition holds."""
    if not condition:
        raise NeedsBucketsError(otherwise)
