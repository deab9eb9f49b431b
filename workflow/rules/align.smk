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
        "../../envs/align.yaml"
    threads: 1  # more build it no faster
    resources:
        mem_mb=index_memory,
        runtime=index_minutes,
    params:
        job=JOB,
        aligner=as_json(MINIBWA if RUN.alignment.aligner in ALIGNERS else RUN.alignment.aligner),
    shell:
        "{params.job:q} aligner_index --log={log:q} --aligner={params.aligner:q} --reference={input.reference:q}"
        " --named={input.named:q} --threads={threads} --folder={output.folder:q}"


rule align:
    """Trim, align and sort one lane, with no files between them."""
    input:
        reads=lane_files,
        index=lane_index,
        reference=REFERENCE,
    output:
        bam=temp(f"{LANE}.bam"),
        counts=temp(f"{LANE}.json"),
    log:
        "logs/align/{sample}.{number}.log",
    benchmark:
        "benchmarks/align/{sample}.{number}.tsv"
    wildcard_constraints:
        number=r"\d+",
    conda:
        "../../envs/align.yaml"
    threads: threads_for(sum(len(sample.lanes) for sample in RUN.samples.values()), least=8)
    resources:
        mem_mb=align_memory,
        runtime=align_minutes,
    params:
        job=JOB,
        umi=lambda wildcards: RUN.samples[wildcards.sample].umi,
        settings=as_json(RUN.alignment),
    shell:
        "{params.job:q} align --log={log:q} --sample={wildcards.sample:q} --number={wildcards.number}"
        " --reads {input.reads:q} --umi={params.umi:q} --reference={input.reference:q} --index {input.index:q}"
        " --settings={params.settings:q} --threads={threads} --output={output.bam:q} --counts={output.counts:q}"


rule mark_duplicates:
    """Join a sample's lanes into its BAM. The two strands of a molecule are never each other's duplicates."""
    input:
        lanes=each_lane(".bam"),
        counts=each_lane(".json"),
    output:
        bam=ALIGNED,
        index=ALIGNED + INDEX.replace("tbi", "bai"),
        figures=ALIGNMENT,
    log:
        "logs/mark_duplicates/{sample}.log",
    benchmark:
        "benchmarks/mark_duplicates/{sample}.tsv"
    conda:
        "../../envs/align.yaml"
    threads: SAMPLE_THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=sample_minutes(50),
    params:
        job=JOB,
        mark=json.dumps(RUN.alignment.mark_duplicates),
    shell:
        "{params.job:q} mark_duplicates --log={log:q} --lanes {input.lanes:q} --counts {input.counts:q}"
        " --mark={params.mark} --threads={threads} --bam={output.bam:q} --index={output.index:q}"
        " --figures={output.figures:q}"
