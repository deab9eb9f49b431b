"""End quietly when told to, and by unwinding, which removes partial outputs."""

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
_OUTPUT_STREAMS = (1, 2)


class _Stop(SystemExit):
    """Not a `KeyboardInterrupt`, which Click would turn into a message and status 1."""


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    """On Ctrl-C, a closed terminal or a scheduler's signal. One that is ignored, as under nohup, stays so."""
    received: list[int] = []

    def stop(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        if not isinstance(sys.exception(), _Stop):  # a closed terminal sends two, and the second must not cut in
            raise _Stop(128 + number)

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python prints and drops an exception that is raised in a finaliser or in a callback from C."""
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
        if received:  # whatever became of the exception: an import that it cuts short can raise another in its place
            raise _Stop(128 + received[0])


@contextlib.contextmanager
def stopping_on_closed_pipe() -> Iterator[None]:
    """When a reader, such as head, has seen enough."""
    closed: list[object] = []

    def fall_silent(cause: object) -> None:
        closed.append(cause)
        for stream in _OUTPUT_STREAMS:  # or Python would complain at exit of what is left in their buffers
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    def notice(number: int, _frame: FrameType | None) -> None:
        """Snakemake catches the error, and would print it. One of its sockets may also send this signal."""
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
