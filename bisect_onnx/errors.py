"""The errors that users see. Each names its cause and the way on, and carries the exit code of `reduce`."""

import errno
import re

CANNOT_TELL = 125  # of `check` and `replay`: `git bisect run` takes it for "skip"
# How the loader, threads, protobuf and C++ put it, when a limit on the address space refuses them memory.
UNDER_A_LIMIT = re.compile(r"failed to map segment|can't start new thread|Failed to serialize|alloc", re.IGNORECASE)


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


def out_of_memory(error: BaseException) -> Stopped | None:
    """What to tell the user, if this error means that our own process has run out of memory."""
    import resource  # Windows lacks it, and must get as far as being told to use WSL

    limits = {"-v": resource.getrlimit(resource.RLIMIT_AS)[0], "-d": resource.getrlimit(resource.RLIMIT_DATA)[0]}
    limits = {flag: size for flag, size in limits.items() if size != resource.RLIM_INFINITY}
    is_plain = isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
    if isinstance(error, Error) or not (is_plain or (limits and UNDER_A_LIMIT.search(str(error)))):
        return None
    advice = [f"Raise the limit of {size >> 20:,} MB that ulimit {flag} sets." for flag, size in limits.items()]
    return Stopped(
        "onnx-bisect itself ran out of memory.",
        *(advice or ["Free some memory, or pass a lower --jobs."]),
        "Weights that are saved as external data need not fit into memory. To limit the converter, use --memory-limit.",
    )
