"""Stop quietly on a signal or a closed pipe. Stopping unwinds the stack, which removes partial outputs."""

import contextlib
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)
_RETRY_SECONDS = 0.01
"""The delay before a signal is sent again, if Python dropped the exception that it raised."""
_OUTPUT_STREAMS = (1, 2)
"""The descriptors of standard output and standard error."""


class _Stop(SystemExit):
    """The exit that a signal raises. Click would turn a `KeyboardInterrupt` into a message and status 1."""


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Exit on Ctrl-C, a closed terminal or a scheduler's signal, with status 128 plus the signal's number.

    A signal that is ignored, as under nohup, stays ignored.
    """
    received: list[int] = []

    def stop(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        if not isinstance(sys.exception(), _Stop):  # a closed terminal sends two, and the second must not cut in
            raise _Stop(128 + number)

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Send the signal again if its exception was dropped, as Python does in a finaliser or a callback from C."""
        if isinstance(lost.exc_value, _Stop):
            threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), received[-1])).start()
        else:
            earlier_hook(lost)

    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, stop) for number in heeded}
    earlier_hook, sys.unraisablehook = sys.unraisablehook, stop_again
    try:
        yield
    finally:
        sys.unraisablehook = earlier_hook
        for number, handler in earlier.items():
            signal.signal(number, handler)
        # Exit whatever became of the exception, since an import that it cuts short can raise another in its place.
        if received:
            raise _Stop(128 + received[0])


@contextlib.contextmanager
def stopping_on_closed_pipe() -> Iterator[None]:
    """Exit silently, with status 128 plus SIGPIPE, if a pipe's reader has seen enough and closed it, as `head` does."""
    closed: list[object] = []

    def fall_silent(cause: object) -> None:
        closed.append(cause)
        for stream in _OUTPUT_STREAMS:  # or Python would complain at exit of what is left in their buffers
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    def notice(number: int, _frame: FrameType | None) -> None:
        """Fall silent on SIGPIPE if a standard stream is closed.

        Waiting for the error would not do, since Snakemake catches and prints it. The streams are polled because one of
        Snakemake's sockets may also send this signal.
        """
        streams = select.poll()
        for stream in _OUTPUT_STREAMS:
            streams.register(stream, select.POLLERR)
        if streams.poll(0):
            fall_silent(number)

    earlier = signal.signal(signal.SIGPIPE, notice)
    try:
        yield
    except BrokenPipeError as error:
        fall_silent(error)
    finally:
        signal.signal(signal.SIGPIPE, earlier)
        if closed:
            sys.exit(128 + signal.SIGPIPE)
