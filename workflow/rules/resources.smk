# What each job asks a scheduler for. A retry asks for more.
from tapwood.align.settings import MINIBWA, OWN, aligner_meant
from tapwood.hts.fit.fai import read_fai

GIVEN_GPUS = workflow.global_resources.get("gpu").value

# `auto` asks for a GPU if the run was given some, as the Slurm profile does. The login node's own GPUs play no part.
GPUS = int(RUN.compute.device in ("gpu", "wgpu") or (RUN.compute.device == "auto" and bool(GIVEN_GPUS)))
CUDA_GPUS = GPUS * (RUN.compute.device != "wgpu")  # for jobs that score nothing

ALIGNER = aligner_meant(RUN.alignment.aligner)
ALIGNER_GPUS = CUDA_GPUS * (ALIGNER == OWN)
ALIGNER_DEVICE = RUN.compute.device if ALIGNER == OWN and RUN.compute.device != "wgpu" else "cpu"

# What each aligner takes, with some room. docs/measurements.md has the measurements. A site's own command is a guess.
INDEX_BYTES_A_BASE = {OWN: 4.5, MINIBWA: 5.5}.get(ALIGNER, 7)
ALIGN_MB_A_MINUTE = {OWN: 10, MINIBWA: 6}.get(ALIGNER, 2)  # of gzipped FASTQ, on each thread
GZIPPED_SHARE = 0.25  # of a FASTQ file's plain size
SEEDED_MEGABASES_A_MINUTE = 100  # on each thread

# What it takes to build minibwa's index.
BUILD_BYTES_A_BASE = 24
LARGE_BUILD_BYTES_A_BASE = 40
BUILD_MEGABASES_A_MINUTE = 40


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


def sites_memory(wildcards, input, attempt):
    """In MB. A list of sites compresses to a few bytes an allele, each of which takes about 100 while it is read."""
    return int(attempt * (2000 + min(25 * size_mb([input.vcf]), 16000)))


def union_memory(wildcards, input, attempt):
    """In MB. A stored allele takes about 6 bytes and 50 in memory, and a union grows with the root of its samples."""
    return int(attempt * (2000 + 10 * size_mb(input.called) / len(input.called) ** 0.5))


def observe_memory(wildcards, input, threads, attempt):
    """In MB. An allele of the union takes about 10 bytes in its file, and up to 150 while it is observed."""
    return int(device_memory(wildcards, threads, attempt) + attempt * 15 * size_mb([input.union]))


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


def reference_megabases(input):
    """From the FASTA's index, which counts a bgzipped file's bases too."""
    size_mb([input.reference])  # until the reference is indexed, this fails and Snakemake asks again
    return sum(contig.length for contig in read_fai(Path(input.reference))) / 1e6


def builds_index(input, attempt):
    """Whether `aligner_index` has an index to build for minibwa.

    Only the job compares the bases of an index beside the reference, so a retry is given the means to replace it.
    """
    if ALIGNER != MINIBWA:
        return False
    try:
        from tapwood.align.minibwa_index import seems_indexed
    except ModuleNotFoundError:  # under conda, only the jobs may have the packages that read an index
        return True
    with one_line():
        return attempt > 1 or not seems_indexed(Path(input.reference), Path(input.named))


def index_memory(wildcards, input, threads, attempt):
    """In MB. minibwa sorts the suffixes of four copies of the bases, in 32-bit numbers while those suffice."""
    megabases = reference_megabases(input)
    if ALIGNER == OWN:
        return int(device_memory(wildcards, threads, attempt) + attempt * INDEX_BYTES_A_BASE * megabases)
    bytes_a_base = BUILD_BYTES_A_BASE if 4e6 * megabases < 2**31 else LARGE_BUILD_BYTES_A_BASE
    return int(attempt * 1500 + (1 + (attempt - 1) / 4) * bytes_a_base * megabases * builds_index(input, attempt))


def index_minutes(wildcards, input, threads, attempt):
    megabases = reference_megabases(input)
    if ALIGNER == OWN:
        return int(attempt * (10 + megabases / threads / SEEDED_MEGABASES_A_MINUTE))
    return int(attempt * (10 + megabases / BUILD_MEGABASES_A_MINUTE * builds_index(input, attempt)))


def align_memory(wildcards, input, threads, attempt):
    """In MB. The threads share the index and the packed reference, and each holds a batch."""
    bytes_a_base = INDEX_BYTES_A_BASE if input.index else 1
    return int(attempt * (4000 + 700 * threads + bytes_a_base * reference_megabases(input)))


def align_minutes(wildcards, input, threads, attempt):
    plain = [path for path in input.reads if Path(path).suffix.lower() in (".fq", ".fastq")]
    gzipped_mb = size_mb(input.reads) - size_mb(plain) * (1 - GZIPPED_SHARE)
    return int(attempt * (10 + gzipped_mb / threads / ALIGN_MB_A_MINUTE))
