# The rules, and the functions beside them, run the package that came with the workflow, whatever else is installed.
import io
import runpy
import sys
import tarfile
import tempfile
from pathlib import Path

from snakemake.settings.types import DeploymentMethod


def workflow_root(rules_folder):
    """Return the folder that holds scripts/. A module that is read from git has none, so its commit is unpacked."""
    if hasattr(rules_folder, "hosted_repo"):
        repository = rules_folder.hosted_repo.repo
    elif hasattr(rules_folder, "repo_path"):
        import git  # This import fails where git is not installed, so it waits until it is needed.

        repository = git.Repo(rules_folder.repo_path)
    else:
        return Path(str(rules_folder)).resolve().parent.parent
    commit = repository.commit(rules_folder.ref).hexsha
    root = Path(".snakemake", "tapwood-source", commit).resolve()
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        archive, unpacked = io.BytesIO(), Path(tempfile.mkdtemp(dir=root.parent))
        repository.archive(archive, commit)
        archive.seek(0)
        tarfile.open(fileobj=archive).extractall(unpacked)
        unpacked.rename(root)
    return (root / rules_folder.path).parent.parent


def untracked(value):
    """Return a parameter whose change reruns nothing, since Snakemake records none that may depend on the threads."""
    return lambda wildcards, threads: value


ROOT = workflow_root(workflow.current_basedir)
LAUNCHER = str(ROOT / "scripts" / "run_job.py")
IN_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
JOB = untracked(["python" if IN_CONDA else sys.executable, "-I", LAUNCHER])

runpy.run_path(LAUNCHER)["load_package"]()
