"""The exception type for user-facing errors."""


class SplatsmithError(Exception):
    """An error shown without a traceback. Its message names the input, the cause and the remedy."""
