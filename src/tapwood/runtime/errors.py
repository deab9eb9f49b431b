"""These exceptions are the failures that the package expects."""


class TapwoodError(Exception):
    """The user can mend this failure. Its message is one line that names the file, the cause and the cure."""


class NotForGpuError(Exception):
    """The GPU cannot take this input, though the CPU may. The text says why."""


class NoRoomError(NotForGpuError):
    """The work needs more memory than its stream has."""

    def __init__(self) -> None:
        super().__init__("the reads lie too deep for the GPU memory that is allowed")
