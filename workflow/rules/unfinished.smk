from tapwood.pipeline import unfinished

UNFINISHED = unfinished.read_unfinished()
FINISHED = [name for name in RUN.samples if name not in UNFINISHED]


def of_finished(pattern):
    return [pattern.replace("{sample}", name) for name in FINISHED]


if UNFINISHED:

    envvars:
        unfinished.VARIABLE,


onerror:
    failed = UNFINISHED | unfinished.failed_samples(workflow.scheduler.failed)
    lacks_model = RUN.model is None and not TRAINED_MODEL.exists() and not failed.keys().isdisjoint(RUN.controls)
    lacks_report = any(job.name == "html_report" for job in workflow.dag.needrun_jobs())
    is_interrupted = workflow.scheduler._user_kill
    if workflow.execution_settings.keep_going and lacks_report and not (lacks_model or is_interrupted):
        if len(UNFINISHED) < len(failed) < len(RUN.samples):
            in_order = {name: failed[name] for name in RUN.samples if name in failed}
            unfinished.run_without(in_order, workflow.workdir_init)
