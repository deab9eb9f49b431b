# What each job asks a scheduler for. A retry asks for more.


def streaming_memory(wildcards, threads, attempt):
    """In MB, for a job that holds a few windows a thread, whatever its input's size."""
    return attempt * (1500 + 400 * threads)


def truth_memory(wildcards, input, attempt):
    """In MB, for a job that holds a truth set, and perhaps calls or rows, as tables."""
    return int(attempt * (2000 + min(10 * input.size_mb, 8000)))


def training_memory(wildcards, input, attempt):
    """In MB. Rows inflate about fourfold and are held up to three times, until the pool's bound is reached."""
    return int(attempt * (3000 + min(12 * input.size_mb, RUN.training.max_rows * 3500 / 1e6)))


def minutes(mb_per_thread_minute, shards=1):
    """Run time from the input's size, at a rate several times below what was measured, with room to compile."""

    def runtime(wildcards, input, threads, attempt):
        return int(attempt * (10 + input.size_mb / shards / threads / mb_per_thread_minute))

    return runtime


def parse_minutes(wildcards, input, threads, attempt):
    passes = len(RUN.training.depths) if wildcards.depth == "thinned" else 1
    return minutes(400 / max(passes, 1), RUN.shards)(wildcards, input, threads, attempt)
