"""The one exception for failures that a user can cure."""


class TapwoodError(Exception):
    """An expected failure. Its message is one line that names the file, the cause and the cure."""
