"""How a command tells its user what happened: log lines on standard error, and one line for an expected failure."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from tapwood.cli.signals import stopping_on_closed_pipe, stopping_on_signals
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger("tapwood")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"tapwood: {level}{super().format(record)}"


class _StandardError(logging.Handler):
    """A handler that looks up `sys.stderr` for each message, since a progress bar replaces that stream."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


@contextlib.contextmanager
def reporting(log_file: Path | None = None) -> Iterator[None]:
    """Set up logging and signals around a command, and turn its failure into a message and exit status 1.

    With a log file, standard error gets only warnings and errors.
    """
    handlers: list[logging.Handler] = [_StandardError(logging.WARNING if log_file else logging.INFO)]
    handlers += [logging.FileHandler(log_file, "w", encoding="utf-8")] if log_file else []
    for handler in handlers:
        handler.setFormatter(_Formatter())
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with stopping_on_signals(), stopping_on_closed_pipe():
            yield
    except TapwoodError as error:
        log.error("%s", error)
        sys.exit(1)
    except OSError as error:
        log.error(
            "%s%s; check the file and its disk",
            f"{error.filename}: " if error.filename else "",
            error.strerror or error,
        )
        sys.exit(1)
    except Exception:
        log.exception("an unexpected failure; please report it")
        sys.exit(1)
    finally:
        for handler in handlers:
            log.removeHandler(handler)
            handler.close()
