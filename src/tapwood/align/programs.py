"""Run programs that stream into each other, and tell which of them failed first."""

import contextlib
import io
import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

PYTHON = (sys.executable, "-I")
"""The command for this interpreter in isolated mode, which imports nothing from the working folder."""
PIPE = subprocess.PIPE
_SAMTOOLS = """
import pysam, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    getattr(pysam, sys.argv[1])(*sys.argv[2:], catch_stdout=False)
except pysam.SamtoolsError as error:
    sys.exit(error.value.partition("stderr=")[2])
"""
"""A Python program that runs the samtools inside pysam on its arguments."""
_LAST_LINES = 5
"""The number of lines from the end of a failed program's standard error that are logged."""


class Subprocess(NamedTuple):
    """A started program, with the name by which messages call it."""

    name: str
    process: subprocess.Popen[bytes]
    said: IO[bytes]
    """A temporary file that collects the program's standard error."""

    @property
    def input(self) -> IO[bytes]:
        assert self.process.stdin
        return self.process.stdin

    @property
    def output(self) -> io.BufferedReader:
        assert isinstance(self.process.stdout, io.BufferedReader)
        return self.process.stdout


class ProgramError(TapwoodError):
    """A program has failed. The message gives the last line of its standard error as the cause."""

    def __init__(self, label: str, program: Subprocess) -> None:
        program.said.seek(0)
        lines = [line.strip() for line in program.said.read().decode(errors="replace").splitlines() if line.strip()]
        log.info("%s said last:\n%s", program.name, "\n".join(lines[-_LAST_LINES:]))
        self.program, cause = program.name, lines[-1] if lines else f"exit status {program.process.returncode}"
        self.was_killed = program.process.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
        if self.was_killed:
            cause = "it was killed, as for lack of memory"
        super().__init__(f"{label}: {program.name} failed ({cause}); see the job's log")


class Programs(contextlib.ExitStack):
    """A context that starts programs, and on exit kills those still running. `label` names the input in errors."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label
        self._started: list[Subprocess] = []
        self._failed: set[subprocess.Popen[bytes]] = set()

    def start(self, name: str, command: Sequence[Any], given: Any = subprocess.DEVNULL, **more: Any) -> Subprocess:
        """Start a command in a process group of its own.

        `given` is its standard input: `PIPE`, or an earlier program's output. `more` holds further arguments for
        `Popen`.
        """
        said = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        options: dict[str, Any] = {"stdin": given, "stdout": PIPE, "stderr": said, "process_group": 0} | more
        self._started.append(program := Subprocess(name, subprocess.Popen(list(map(str, command)), **options), said))
        self.callback(_end, program.process)
        if not isinstance(given, int):
            given.close()
        return program

    def samtools(self, command: Sequence[Any], given: Any = subprocess.DEVNULL) -> Subprocess:
        """Start a command of the samtools inside pysam.

        pysam takes over the standard output. So `...` in the command stands for the path of a pipe, which becomes the
        program's `output`.
        """
        reading, writing = os.pipe()
        words = [f"/dev/fd/{writing}" if word is ... else word for word in command]
        try:
            options = {"stdout": subprocess.DEVNULL, "pass_fds": [writing]}
            program = self.start(f"samtools {command[0]}", [*PYTHON, "-c", _SAMTOOLS, *words], given, **options)
        finally:
            os.close(writing)
            output = self.enter_context(os.fdopen(reading, "rb"))
        program.process.stdout = output
        return program

    def wait(self) -> None:
        """Wait for all programs. If any fails, raise `ProgramError` for the one that is to blame.

        A failure breaks the pipes of the programs before it, and cuts short the input of those after it. So the blame
        goes to the first that failed for another reason than a broken pipe.
        """
        failed = [program for program in self._started if program.process.wait()]
        if failed:
            raise ProgramError(self._label, min(failed, key=_lost_its_reader))

    def kill(self) -> None:
        for program in self._started:
            _kill(program.process)
        self.kill_orphans()

    def kill_orphans(self) -> None:
        """Kill the workers of any program that has failed, since they would hold its pipes open for ever."""
        for process in (program.process for program in self._started):
            if process.poll() and process not in self._failed:
                self._failed.add(process)
                _kill_group(process)


def _lost_its_reader(program: Subprocess) -> bool:
    program.said.seek(0)
    return (
        program.process.returncode in (-signal.SIGPIPE, 128 + signal.SIGPIPE) or b"Broken pipe" in program.said.read()
    )


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        _kill_group(process)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _end(process: subprocess.Popen[bytes]) -> None:
    _kill(process)
    with contextlib.suppress(BrokenPipeError), process:
        pass
