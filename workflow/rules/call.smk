rule call:
    """A sample's reads become its results in one job, with no files between the stages."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        model=MODEL,
        given=GIVEN,
        phase=known_phase,
        pat_reference=PAT_REFERENCE,
    output:
        **ONE_JOB_OUTPUTS,
    log:
        "logs/call/{sample}.log",
    benchmark:
        "benchmarks/call/{sample}.tsv"
    conda:
        DEVICE_ENV
    threads: CALL_THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(50 if RUN.outputs.bam else 100 if RUN.outputs.top_features or FRAGMENT_FILES else 200),
        gpu=GPUS,
    params:
        job=JOB,
        regions=sample_regions,
        parse=parse_settings,
        chemistry=sample_chemistry,
        calling=call_settings,
        outputs=output_settings("callable_depth", "top_features"),
        device=untracked(RUN.compute.device),
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        CALL_COMMAND + file_options(ONE_JOB_OUTPUTS)
