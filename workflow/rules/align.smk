from dataclasses import replace


rule aligner_index:
    """Build the aligner's index, unless one lies beside the reference."""
    input:
        reference=REFERENCE,
        named=local(RUN.reference),
        alt=given(filter(Path.is_file, [Path(f"{RUN.reference}.alt")])),
    output:
        folder=directory(ALIGNER_INDEX),
    log:
        "logs/aligner_index/index.log",
    benchmark:
        "benchmarks/aligner_index/index.tsv"
    conda:
        DEVICE_ENV
    threads: threads_for(1, least=8) if ALIGNER == OWN else 1  # More build minibwa's no faster.
    resources:
        mem_mb=index_memory,
        runtime=index_minutes,
        gpu=ALIGNER_GPUS,
    params:
        job=JOB,
        aligner=as_json(ALIGNER),
        device=untracked(ALIGNER_DEVICE),
        gpu_memory=untracked(RUN.alignment.gpu_memory),
    shell:
        "{params.job:q} aligner_index --log={log:q} --aligner={params.aligner:q} --reference={input.reference:q}"
        " --named={input.named:q} --threads={threads} --device={params.device} --gpu-memory={params.gpu_memory}"
        " --folder={output.folder:q}"


rule align:
    """Trim and align a sample's lanes, mark their duplicates and sort them into its BAM, in one pass."""
    input:
        reads=lane_files,
        index=lane_index,
        reference=REFERENCE,
        named=local(RUN.reference),
    output:
        bam=ALIGNED,
        index=ALIGNED + INDEX.replace("tbi", "bai"),
        figures=ALIGNMENT,
    log:
        "logs/align/{sample}.log",
    benchmark:
        "benchmarks/align/{sample}.tsv"
    conda:
        DEVICE_ENV
    threads: threads_for(sum(bool(sample.lanes) for sample in RUN.samples.values()), least=8)
    resources:
        mem_mb=align_memory,
        runtime=align_minutes,
        gpu=lambda wildcards: ALIGNER_GPUS * has_fastq(wildcards),
    params:
        job=JOB,
        lanes=lambda wildcards: as_json([[len(row.files), row.is_fastq] for row in RUN.samples[wildcards.sample].lanes]),
        umi=lambda wildcards: RUN.samples[wildcards.sample].umi,
        settings=as_json(replace(RUN.alignment, gpu_memory=0)),  # A new limit must not rerun the job.
        device=lambda wildcards, threads: ALIGNER_DEVICE if has_fastq(wildcards) else "cpu",
        gpu_memory=untracked(RUN.alignment.gpu_memory),
    shell:
        "{params.job:q} align --log={log:q} --sample={wildcards.sample:q} --reads {input.reads:q}"
        " --lanes={params.lanes:q} --umi={params.umi:q} --reference={input.reference:q} --named={input.named:q}"
        " --index {input.index:q} --settings={params.settings:q} --threads={threads} --device={params.device}"
        " --gpu-memory={params.gpu_memory} --bam={output.bam:q} --figures={output.figures:q}"
