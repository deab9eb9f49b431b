"""Show a run's progress, warnings and errors in a few lines. Snakemake's own log file still gets everything."""

import logging
import re
from pathlib import Path
from typing import Any

from snakemake.logging import get_event
from snakemake.logging import logger as snakemake_logger
from snakemake_interface_logger_plugins.common import LogEvent

from tapwood.pipeline.unfinished import logged_cause

log = logging.getLogger(__name__)

_MOST_PROGRESS_LINES = 20  # Progress is shown at each 5% of the jobs, so that it fits on a screen.
_WORTH_SAYING = re.compile("Nothing to be done|Creating conda environment|Trying to restart|Will exit after")
# Snakemake adds these to each failed job. They only repeat its command, and that there was a failure.
_ECHOES = re.compile(r"(?s).*CalledProcessError|.*At least one job did not complete|Exiting because|Removing output")


class Console:
    """A console filters Snakemake's messages once jobs are about to run. Dry runs and listings print as ever."""

    def __init__(self, verbose: bool) -> None:
        self.has_started, self.was_interrupted, self.log_file = False, False, ""
        self._verbose, self._shown, self._finished = verbose, 0, ""
        self._jobs: dict[int, str] = {}
        self._failed: set[int] = set()
        snakemake_logger.addFilter(self._watch)

    def _watch(self, record: logging.LogRecord) -> bool:
        self.was_interrupted |= str(record.msg).startswith("Terminating processes on user request")
        if get_event(record) == LogEvent.WORKFLOW_STARTED:
            handlers: dict[Any, Any] = {handler.name: handler for handler in snakemake_logger.handlers}
            if "DefaultLogFileHandler" in handlers:  # A dry run has no log file.
                self.has_started, self.log_file = True, handlers["DefaultLogFileHandler"].baseFilename
                if "DefaultStreamHandler" in handlers and not self._verbose:
                    handlers["DefaultStreamHandler"].addFilter(self._shows)
        return True

    def _shows(self, record: Any) -> bool:
        """Log our own line for a record if it deserves one, and return whether Snakemake should print it too."""
        event, text = get_event(record), str(record.msg)
        if event == LogEvent.JOB_INFO:
            self._jobs[record.jobid] = " ".join([record.rule_name, *map(str, dict(record.wildcards).values())])
        elif event == LogEvent.JOB_FINISHED:
            self._finished = self._jobs.get(record.job_id, "")
        elif event == LogEvent.PROGRESS and (step := _MOST_PROGRESS_LINES * record.done // record.total) > self._shown:
            self._shown = step
            log.info("%d of %d jobs done: %s", record.done, record.total, self._finished)
        elif event == LogEvent.JOB_ERROR and record.jobid not in self._failed and not self.was_interrupted:
            self._failed.add(record.jobid)  # Snakemake repeats each failure at the end.
            self._report_failure(record)
        elif event is None and _WORTH_SAYING.match(text):
            log.info("%s", text)
        is_trouble = record.levelno >= logging.WARNING and event not in (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR)
        return event == LogEvent.SHELLCMD or (is_trouble and not _ECHOES.match(text))

    def _report_failure(self, record: Any) -> None:
        """Log which job failed and where its log is.

        A job on this machine has printed its own error. For one on a cluster, the cause comes from its log or else from
        the scheduler's message.
        """
        logs = [Path(name) for name in record.log]
        cause = logged_cause(logs) or record.rule_msg.strip() if record.rule_msg else ""
        where = " and ".join(str(path.absolute()) for path in logs)
        log.error("%s failed%s; see %s", self._jobs.get(record.jobid, record.rule_name), cause and f" ({cause})", where)
