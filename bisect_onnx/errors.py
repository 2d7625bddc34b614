"""The errors that users see. Each names its cause and the way on, and carries the exit code of `reduce`."""

CANNOT_TELL = 125  # of `check` and `replay`: `git bisect run` takes it for "skip"


class Error(Exception):
    """Something that the user can put right. `exit_code` is what the command would exit with."""

    exit_code = 2

    def __init__(self, cause: str, *advice: str) -> None:
        super().__init__("\n".join([cause, *advice]))


class BadInput(Error):
    """Bad arguments, or an unreadable model."""


class NoFailure(Error):
    """The model does not fail."""

    exit_code = 3


class UnusableOracle(Error):
    """The oracle is missing, or fails whatever it is given."""

    exit_code = 4


class Stopped(Error):
    """The run cannot go on, as on a full disk. The best result so far is kept."""

    exit_code = 255
