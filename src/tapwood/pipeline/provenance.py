"""Know each result by what it was made from: the package's version, its job's settings, and its inputs.

A job's settings are its rule's command, its wildcards, and the parameters that Snakemake would track, so no rule lists
them again. A user's file is known by its name and digest. A file that a job makes is known by that job's `Origin`, so a
change reaches the results through temporary files that are long gone. No date plays a part.

When a job ends, its origin is recorded for each of its outputs, in a file that is copied with the results.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tapwood import __version__
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.digests import Digests, digest_of_text
from tapwood.pipeline.journal import Journal

_RECORDS = "provenance.jsonl"
_DIGESTS = Path(".snakemake", "tapwood-digests.jsonl")
_END_MARKS = Path(".snakemake", "tapwood-ended")


class Origin(NamedTuple):
    """An origin says what a job's outputs are made from. `settings` and `inputs` are digests."""

    version: str
    settings: str
    inputs: str


class _Record(NamedTuple):
    """A record holds what is known of one output."""

    origin: Origin
    digest: str | None = None
    """This is the digest of the file as its job left it. A folder has none."""
    is_link: bool = False
    awaits: str | None = None
    """While its job is under way, this names the job's end mark. The record counts only once that exists."""


class Provenance:
    """This records and judges the origins of the files in one folder of results. The jobs are Snakemake's.

    `rules_folder` tells this workflow's rules from those of a workflow that uses it as a module. `companions` has, for
    a user's file, the files beside it that jobs read with it.
    """

    def __init__(self, results: str, rules_folder: str, companions: Mapping[str, Sequence[Path]]) -> None:
        self._results, self._rules_folder = os.path.normpath(results) + os.sep, rules_folder
        self._companions = {os.path.normpath(name): paths for name, paths in companions.items()}
        self._records, self._digests = Journal(Path(results, _RECORDS)), Digests(_DIGESTS)
        self._origins: dict[Any, Origin] = {}

    def covers(self, job: Any) -> bool:
        """Return whether this is one of the workflow's jobs that make results. The demo's data count as a user's."""
        names = _names(job.output)
        return bool(names) and all(map(self._is_result, names)) and str(job.rule.basedir) == self._rules_folder

    def change_in(self, job: Any) -> str:
        """Return why the job's outputs are stale, or "" if they are current. A missing output is never stale."""
        for name in filter(os.path.exists, _names(job.output)):
            record = self._record_of(name)
            if record is None:
                return f"There is no record of what {name} was made from"
            if record.origin.version != __version__:
                return f"Tapwood {record.origin.version} made {name}"
            if record.origin.settings != self._origin_of(job).settings:
                return "Its settings have changed"
            if record.origin.inputs != self._origin_of(job).inputs:
                return "Its inputs have changed"
            if record.is_link and _leads_astray(name, job.input):
                return f"{name} is a link to another file"
        return ""

    def begin(self, jobs: Sequence[Any]) -> None:
        """Record jobs that are about to start as under way, so that whatever a killed one leaves is stale.

        The inputs are taken as they are before a job reads them, so one that is replaced meanwhile counts as changed.
        """
        for job in jobs:
            _end_mark(job).unlink(missing_ok=True)
            self._origins.pop(job, None)
        # The jobs of a group may feed each other, so none may go by the earlier record of another's output.
        self._records.update(dict.fromkeys(name for job in jobs for name in _names(job.output)))
        for job in jobs:
            under_way = _Record(self._origin_of(job), awaits=str(_end_mark(job)))
            self._records.update(dict.fromkeys(_names(job.output), under_way))

    def end(self, job: Any) -> None:
        """Record the outputs of a job that has succeeded."""
        origin, names = self._origin_of(job), _names(job.output)
        self._records.update({name: _Record(origin, self._digest(name), Path(name).is_symlink()) for name in names})
        _end_mark(job).unlink(missing_ok=True)

    def _origin_of(self, job: Any) -> Origin:
        if job not in self._origins:
            makers = {name: maker for maker, files in job.dag.dependencies[job].items() for name in _names(files)}
            settings = [job.rule.shellcmd, sorted(job.wildcards_dict.items()), job.non_derived_params]
            inputs = [(_portable(name), self._identity(name, makers.get(name))) for name in _names(job.input)]
            digests = (digest_of_text(json.dumps(part, default=str)) for part in (settings, inputs))
            self._origins[job] = Origin(__version__, *digests)
        return self._origins[job]

    def _identity(self, name: str, maker: Any) -> object:
        """Return the value by which an input is known. `maker` is the job in this run's DAG that makes it, if any."""
        record = self._record_of(name)
        if record and record.digest and self._digest(name) not in (None, record.digest):
            return self._digest(name)  # The user has put another file in a result's place.
        if maker and self.covers(maker):
            return self._origin_of(maker)
        if record:  # An earlier run made it, as when the config names that run's model.
            return record.origin
        beside = {self._digest(str(path)) or "" for path in self._companions.get(name, ())}
        # Another workflow's temporary file may be gone.
        return [self._digest(name) or self._digests.last_of(name), *sorted(beside)]

    def _record_of(self, name: str) -> _Record | None:
        """Return an output's record, or None if it has none or its job never ended."""
        stored = self._records.get(name)
        record = _Record(Origin(*stored[0]), *stored[1:]) if stored else None
        return None if record and record.awaits and not Path(record.awaits).exists() else record

    def _digest(self, name: str) -> str | None:
        return self._digests.of(name, may_sample=self._is_result(name))

    def _is_result(self, name: str) -> bool:
        return name.startswith(self._results)


def mark_end(job: Any) -> None:
    """On a cluster's node, say that a job has succeeded, since it may outlive the run that submitted it.

    The mark is a file of its own, because lines that several machines add to one file can be lost.
    """
    _END_MARKS.mkdir(parents=True, exist_ok=True)
    _end_mark(job).touch()


def _end_mark(job: Any) -> Path:
    return _END_MARKS / digest_of_text(json.dumps(_names(job.output)))


def _names(files: Iterable[str]) -> list[str]:
    return [os.path.normpath(str(file)) for file in files]


def _portable(name: str) -> str:
    """Return an input's name, with one word for the starter model wherever the package is installed."""
    return "starter" if name == str(STARTER_MODEL) else name


def _leads_astray(link: str, inputs: Iterable[str]) -> bool:
    """Return whether an output is a link to none of its job's inputs. A copy that followed the link is sound."""
    return Path(link).is_symlink() and os.path.realpath(link) not in map(os.path.realpath, inputs)
