rule call:
    """A sample's reads become its results in one job, with no files between the stages."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        model=MODEL,
        pat_reference=PAT_REFERENCE,
    output:
        **FRAGMENT_OUTPUTS,
        vcf=CALLS,
        vcf_index=CALLS + INDEX,
        bed=METHYLATION,
        bed_index=METHYLATION + INDEX,
        tallies=TALLIES,
        fingerprint=FINGERPRINT,
        gvcf=if_asked(RUN.outputs.gvcf, GVCF),
        gvcf_index=if_asked(RUN.outputs.gvcf, GVCF + INDEX),
        callable=if_asked(RUN.outputs.callable_depth, CALLABLE),
        callable_index=if_asked(RUN.outputs.callable_depth, CALLABLE + INDEX),
        top_features=if_asked(RUN.outputs.top_features, TOP_FEATURES),
        top_features_index=if_asked(RUN.outputs.top_features, TOP_FEATURES + INDEX),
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
        chemistry=as_json(RUN.chemistry),
        calling=call_settings,
        callable_depth=RUN.outputs.callable_depth,
        top=RUN.outputs.top_features,
        asm_q=RUN.outputs.asm_q,
        device=untracked(RUN.compute.device),
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        "{params.job:q} call --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --model={input.model:q} --regions={params.regions:q} --parse={params.parse:q}"
        " --chemistry={params.chemistry:q} --calling={params.calling:q} --callable-depth={params.callable_depth}"
        " --top={params.top} --device={params.device} --threads={threads} --gpu-memory={params.gpu_memory}"
        " --sample={wildcards.sample:q} --vcf={output.vcf:q} --bed={output.bed:q} --tallies={output.tallies:q}"
        " --fingerprint={output.fingerprint:q}"
        " --gvcf {output.gvcf:q} --callable {output.callable:q} --top-features {output.top_features:q}"
        + FRAGMENT_OPTIONS
