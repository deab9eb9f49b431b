# Every rule in this folder reruns when its inputs' contents, its tracked parameters or the package's version change.
from tapwood.pipeline.snakemake_internals import rerun_by_provenance

rerun_by_provenance(
    workflow,
    results=str(on_disk("results/")),
    rules_folder=str(workflow.current_basedir),
    companions={RUN.reference: inputs.alt_files(Path(RUN.reference))},
)
