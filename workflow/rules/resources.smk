# What each job asks a scheduler for. A retry asks for more.

GIVEN_GPUS = workflow.global_resources.get("gpu").value

# `auto` asks for a GPU if the run was given some, as the Slurm profile does. The login node's own GPUs play no part.
GPUS = int(RUN.compute.device in ("gpu", "wgpu") or (RUN.compute.device == "auto" and bool(GIVEN_GPUS)))
CUDA_GPUS = GPUS * (RUN.compute.device != "wgpu")  # for jobs that score nothing


def on_cluster():
    """A job on a cluster's node reads these rules too, and must come to the same answers as the run that submitted it."""
    return workflow.non_local_exec or workflow.remote_exec


def parse_device(wildcards, threads):
    """On a cluster, the stages leave the GPUs to the jobs that need them most, unless the config insists."""
    return "cpu" if on_cluster() and RUN.compute.device == "auto" else RUN.compute.device


def threads_for(jobs, least=4):
    """The config's threads; else this machine's cores, shared among a rule's jobs; on a cluster, `least`."""

    def threads(wildcards):
        return RUN.compute.threads or (least if on_cluster() else max(workflow.cores // max(jobs, 1), least))

    return threads


SAMPLE_THREADS = threads_for(len(RUN.samples))
CALL_THREADS = threads_for(len(RUN.samples) - len(RUN.staged), least=8)
STAGE_THREADS = threads_for(len({*RUN.staged, *RUN.controls}))
PARSE_THREADS = threads_for(RUN.workflow.shards * len({*RUN.staged, *RUN.controls}))


def size_mb(files):
    """If an input is not there yet, Snakemake asks again when it is."""
    return sum(Path(path).stat().st_size for path in files) / 1e6


def streaming_memory(wildcards, threads, attempt):
    """In MB, for a job that holds a few windows a thread, whatever its input's size."""
    return attempt * (1500 + 400 * threads)


def device_memory(wildcards, threads, attempt):
    """In MB, with room for the model, and for CUDA's libraries and pinned buffers."""
    return streaming_memory(wildcards, threads, attempt) + attempt * (500 if RUN.compute.device == "cpu" else 3000)


def parse_memory(wildcards, threads, attempt):
    memory = streaming_memory if parse_device(wildcards, threads) == "cpu" else device_memory
    return memory(wildcards, threads, attempt)


def truth_memory(wildcards, input, attempt):
    """In MB, for a job that holds a truth set, and perhaps calls or rows, as tables."""
    return int(attempt * (2000 + min(10 * size_mb(input), 8000)))


def training_memory(wildcards, input, attempt):
    """In MB. Rows inflate about fourfold and are held up to three times, until the pool's bound is reached."""
    return int(attempt * (3000 + min(12 * size_mb(input), RUN.training.max_rows * 3500 / 1e6)))


def minutes(mb_per_thread_minute, shards=1):
    """Run time from the input's size, at a rate several times below what was measured, with room to compile."""

    def runtime(wildcards, input, threads, attempt):
        return int(attempt * (10 + size_mb(input) / shards / threads / mb_per_thread_minute))

    return runtime


def sample_minutes(mb_per_thread_minute):
    """Likewise from the size of the sample's reads, for a job that is submitted before its own input exists."""

    def runtime(wildcards, threads, attempt):
        files = [Path(path) for row in RUN.samples[wildcards.sample].rows for path in row.files]
        return int(attempt * (10 + size_mb(filter(Path.exists, files)) / threads / mb_per_thread_minute))

    return runtime


def parse_minutes(wildcards, input, threads, attempt):
    passes = len(RUN.training.depths) if wildcards.depth == "thinned" else 1
    return minutes(400 / max(passes, 1), RUN.workflow.shards)(wildcards, input, threads, attempt)


def aligner_memory(input, stage):
    """In MB, for building the index (0) or holding it (1). With `auto`, this machine's PATH is taken for the nodes'."""
    name, reference = aligners_for(RUN.alignment.aligner)[0], Path(input.reference)
    bytes_a_base = {"bwa": (2, 2), "minimap2": (6, 5), "bwa-mem2": (28, 6)}.get(name, (0, 6))[stage]
    return bytes_a_base * size_mb([reference]) * (4 if is_compressed(reference) else 1)


def index_memory(wildcards, input, attempt):
    return int(attempt * (1500 + aligner_memory(input, 0)))


def index_minutes(wildcards, input, attempt):
    return int(attempt * (10 + size_mb([input.reference]) / (3 if is_compressed(Path(input.reference)) else 12)))


def align_memory(wildcards, input, threads, attempt):
    """With the sorting's buffers, and the aligner's batches."""
    return int(attempt * (4000 + 150 * threads + (aligner_memory(input, 1) if input.index else 0)))


def align_minutes(wildcards, input, threads, attempt):
    return int(attempt * (10 + size_mb(input.reads) / threads / 2))
