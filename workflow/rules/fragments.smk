ruleorder: fragments > call


rule fragments:
    """A staged sample's outputs that are made of fragments, which only the reads hold."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        model=MODEL,
        given=[],
        phase=known_phase,
        pat_reference=PAT_REFERENCE,
    output:
        **FRAGMENT_OUTPUTS,
    log:
        "logs/fragments/{sample}.log",
    benchmark:
        "benchmarks/fragments/{sample}.tsv"
    wildcard_constraints:
        sample=STAGED,
    conda:
        DEVICE_ENV
    threads: CALL_THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(50 if RUN.outputs.bam else 100),
        gpu=GPUS,
    params:
        job=JOB,
        regions=sample_regions,
        parse=parse_settings,
        chemistry=sample_chemistry,
        calling=call_settings,
        outputs=output_settings(),
        device=untracked(RUN.compute.device),
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        CALL_COMMAND + file_options(FRAGMENT_OUTPUTS)
