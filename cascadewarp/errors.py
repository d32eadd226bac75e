"""The error that users are meant to read."""


class InputError(ValueError):
    """Refused input. The message is one sentence that names the input and the remedy."""


class InputWarning(UserWarning):
    """Something that the user should know, though the work goes on. The command prints it as a plain sentence."""
