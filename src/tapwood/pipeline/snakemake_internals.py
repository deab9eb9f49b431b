"""Every use of Snakemake's private names, which is why pyproject.toml allows only one series of Snakemake.

Snakemake has no hook by which jobs could rerun by their provenance, in place of dates and its records in `.snakemake/`.
So this module wraps three methods of a run's DAG: the one that decides what must run, and those that are told when a
job starts and when it has succeeded. All the rest is still Snakemake's: it makes missing files, reruns what follows a
job that reruns, and obeys `--forcerun`, `--touch` and `--dry-run`. The rules of a workflow that uses this one as a
module are judged as ever.

Nor does Snakemake tell an `onerror` handler whether a job failed or a signal stopped the run.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from snakemake.jobs import Reason

from tapwood.pipeline.provenance import Provenance, mark_end


def was_terminated(workflow: Any) -> bool:
    """Return whether Snakemake is ending the run because it received SIGTERM."""
    return bool(workflow.scheduler._user_kill)


def _always(kind: type) -> Any:
    """Return a property that always reads as `kind()`, which is empty or false, whatever is assigned to it."""
    return property(lambda _: kind(), lambda *_: None)


class _ByProvenance(Reason):
    """This is the reason that a job must run. It ignores what Snakemake finds in dates and in its own records."""

    updated_input = _always(set)
    params_changed = input_changed = code_changed = software_stack_changed = _always(bool)
    no_metadata = outdated_metadata = _always(bool)

    def __init__(self, change: str) -> None:
        super().__init__()
        self._change = change

    def clear(self) -> None:
        super().clear()
        self._change = ""

    def get_names(self) -> Iterator[str]:
        yield from super().get_names()
        yield from ["results are stale"] * bool(self._change)

    def __bool__(self) -> bool:
        return super().__bool__() or (bool(self._change) and not self.finished)

    def __str__(self) -> str:
        return "; ".join(filter(None, (self._change, super().__str__())))


def rerun_by_provenance(
    workflow: Any, results: str, rules_folder: str, companions: Mapping[str, Sequence[Path]]
) -> None:
    """Make Snakemake rerun this workflow's jobs when their provenance changes.

    Call this while the Snakefile is read. The arguments after `workflow` are those of `Provenance`.
    """
    # Each `use rule` reads a module again.
    followed = vars(workflow).setdefault("tapwood_results", set())
    if results in followed:
        return
    followed.add(results)
    prepare_dag = workflow._prepare_dag

    def prepare_and_follow(*arguments: Any, **options: Any) -> None:
        prepare_dag(*arguments, **options)
        if workflow.is_main_process:
            _follow(workflow.dag, Provenance(results, rules_folder, companions))
        else:
            _follow_on_node(workflow.dag)

    workflow._prepare_dag = prepare_and_follow


def _follow(dag: Any, provenance: Provenance) -> None:
    """Wrap the DAG's methods, so that `provenance` judges each job and records its start and its end."""
    update_needrun, register_running, finish = dag.update_needrun, dag.register_running, dag.finish

    async def judge(*arguments: Any, **options: Any) -> None:
        for job in dag.jobs:
            if not isinstance(dag.reason(job), _ByProvenance) and provenance.covers(job):
                dag._reason[job] = _ByProvenance(provenance.change_in(job))
        await update_needrun(*arguments, **options)

    def begin(started: Any) -> None:
        if jobs := list(filter(provenance.covers, _ungrouped(started))):
            provenance.begin(jobs)
        register_running(started)

    async def end(finished: Any, **options: Any) -> Any:
        # With this option, Snakemake calls a job finished once it is submitted.
        if not dag.workflow.remote_execution_settings.immediate_submit:
            for job in filter(provenance.covers, _ungrouped([finished])):
                provenance.end(job)
        return await finish(finished, **options)

    dag.update_needrun = judge
    if not dag.workflow.dryrun:
        dag.register_running, dag.finish = begin, end


def _follow_on_node(dag: Any) -> None:
    """Mark the end of each job on a cluster's node. A node is told what to run, and so judges nothing."""
    finish = dag.finish

    async def end(finished: Any, **options: Any) -> Any:
        for job in _ungrouped([finished]):
            mark_end(job)
        return await finish(finished, **options)

    dag.finish = end


def _ungrouped(jobs: Iterable[Any]) -> Iterator[Any]:
    """Yield the jobs, with each group replaced by its members."""
    return (job for some in jobs for job in (some if some.is_group() else [some]))
