"""A command that is stopped says nothing, leaves nothing, and exits as a Unix tool does."""

import os
import signal
import subprocess
import sys

import pytest
from builders import tapwood
from epigenomes import FILES

CALL = ["call", "reads.bam", "-r", "ref.fa", "--device", "cpu"]
OUTPUTS = ["-o", "out/a.vcf.gz", "--bed", "out/a.bed"]
SCRIPT = """
import signal, sys, threading
from signal import SIGHUP, SIGINT, SIGTERM, raise_signal
signal.signal(SIGINT, signal.default_int_handler)  # a background job inherits these ignored
signal.signal(SIGHUP, signal.SIG_DFL)
{}
from tapwood.__main__ import start
start()
"""
WHILE_WRITING = """
from tapwood.sinks import files as sinks
format_bed = sinks.format_bed
sinks.format_bed = lambda *arguments, **more: ({}, format_bed(*arguments, **more))[1]
"""
WHILE_IMPORTING = """
class Finalised:
    def __del__(self):
        raise_signal(SIGINT)

def replaced():
    try:
        raise_signal(SIGINT)
    except BaseException:
        pass
    raise ImportError

sys.addaudithook(lambda event, details: event == "import" and details[0] == "{}" and {})
"""


def run(arguments, before="", **streams):
    command = [sys.executable, "-c", SCRIPT.format(before), *arguments]
    return subprocess.run(command, **{"stderr": subprocess.PIPE, "text": True, "timeout": 600, **streams})


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_leaves_no_partial_file(here, number):
    done = run([*CALL, *OUTPUTS, "-@", "1"], WHILE_WRITING.format(f"raise_signal({number.name})"))
    assert done.returncode == 128 + number
    assert done.stderr.splitlines()[-1] == "tapwood: running on the CPU"
    assert list((here / "out").iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_killed_run_leaves_no_output_of_fragments(here, number):
    outputs = [word for flag, name in FILES.items() for word in (flag, f"out/{name}")]
    assert run([*CALL, *outputs, "-@", "1"], WHILE_WRITING.format(f"raise_signal({number:d})")).returncode != 0
    assert [path for path in (here / "out").iterdir() if number == signal.SIGTERM or path.name[0] != "."] == []


def test_a_second_signal_does_not_stop_the_tidying(here):
    again = "sys.addaudithook(lambda event, details: event == 'os.remove' and 'out/' in details[0] and raise_signal(1))"
    assert run([*CALL, *OUTPUTS, "-@", "1"], WHILE_WRITING.format("raise_signal(SIGHUP)") + again).returncode == 129
    assert list((here / "out").iterdir()) == []


def test_under_nohup_a_hangup_is_ignored(here):
    before = "signal.signal(SIGHUP, signal.SIG_IGN)" + WHILE_WRITING.format("raise_signal(SIGHUP)")
    assert run([*CALL, *OUTPUTS], before).returncode == 0
    assert len(list((here / "out").iterdir())) == 3


@pytest.mark.parametrize(
    ("module", "interrupt"),
    [
        ("click", "raise_signal(SIGINT)"),
        ("llvmlite", "raise_signal(SIGINT)"),
        ("numpy", "replaced()"),
        ("numpy", "Finalised() is None or threading.Event().wait()"),
    ],
    ids=["first import", "in the command", "replaced by another error", "dropped by a finaliser"],
)
def test_ctrl_c_during_start_up_prints_nothing(here, module, interrupt):
    done = run([*CALL, *OUTPUTS], WHILE_IMPORTING.format(module, f"({interrupt})"))
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize(
    "arguments", [CALL, [*CALL, "-o", "-", "--bed", "out/a.bed"], ["qc", *CALL[1:]], ["--help"], ["run", "--dry-run"]]
)
@pytest.mark.slow
def test_a_reader_that_has_seen_enough_ends_it_quietly(here, arguments):
    assert tapwood("init", here) == 0
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        done, both = run(arguments, stdout=closed), run(arguments, stdout=closed, stderr=closed)
    assert done.returncode == both.returncode == 128 + signal.SIGPIPE
    assert "error" not in done.stderr.lower()
    assert list(here.glob("out/*")) == []
