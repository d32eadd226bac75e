"""The error that users are meant to read."""


class InputError(ValueError):
    """Refused input. The message is one sentence that names the input and the remedy."""
