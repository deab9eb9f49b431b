from tapwood.pipeline import unfinished
from tapwood.pipeline.snakemake_internals import was_terminated

UNFINISHED = unfinished.read_unfinished()
# The cohort's VCF has all of these. Those that another run called have no results of their own.
COHORT_SAMPLES = [name for name in RUN.samples if name not in UNFINISHED]
FINISHED = [name for name in COHORT_SAMPLES if not RUN.samples[name].called_vcf]


def of_finished(pattern):
    return [pattern.replace("{sample}", name) for name in FINISHED]


if UNFINISHED:

    envvars:
        unfinished.VARIABLE,


onerror:
    failed = UNFINISHED | unfinished.failed_samples(workflow.scheduler.failed)
    failed = {name: failed[name] for name in RUN.samples if name in failed}
    reports = [job.output for job in workflow.dag.needrun_jobs() if job.name == "html_report"]
    lacks_model = RUN.model is None and not TRAINED_MODEL.exists() and not failed.keys().isdisjoint(RUN.controls)
    if failed and reports and not was_terminated(workflow):
        unfinished.withdraw(Path(reports[0].html), Path(reports[0].status), failed)
        if workflow.execution_settings.keep_going and not lacks_model:
            if len(UNFINISHED) < len(failed) < len(RUN.samples):
                unfinished.run_without(failed, workflow.workdir_init)
