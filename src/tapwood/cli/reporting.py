"""How a command tells its user what happened: log lines on standard error, and one line for an expected failure."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from tapwood.runtime.errors import TapwoodError

log = logging.getLogger("tapwood")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"tapwood: {level}{super().format(record)}"


class _StandardError(logging.Handler):
    """Looks the stream up each time, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


@contextlib.contextmanager
def reporting(log_file: Path | None = None) -> Iterator[None]:
    """Run a command. With a log file, standard error gets only warnings and errors."""
    handlers: list[logging.Handler] = [_StandardError(logging.WARNING if log_file else logging.INFO)]
    handlers += [logging.FileHandler(log_file, "w", encoding="utf-8")] if log_file else []
    for handler in handlers:
        handler.setFormatter(_Formatter())
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except TapwoodError as error:
        log.error("%s", error)
        sys.exit(1)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        log.error(
            "%s%s; check the file and its disk",
            f"{error.filename}: " if error.filename else "",
            error.strerror or error,
        )
        sys.exit(1)
    except (Exception, KeyboardInterrupt) as error:
        # Ctrl-C in a job; Click catches a command's. During an import it may arrive as the cause of another error.
        if isinstance(error, KeyboardInterrupt) or isinstance(error.__context__, KeyboardInterrupt):
            sys.exit(128 + signal.SIGINT)
        log.exception("an unexpected failure; please report it")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous)
        for handler in handlers:
            log.removeHandler(handler)
            handler.close()


def _terminate(number: int, _frame: FrameType | None) -> None:
    """Unwind, so that partial outputs are removed when a scheduler ends the job."""
    sys.exit(128 + number)
