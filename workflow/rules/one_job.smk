rule call:
    """A sample's reads become its results in one job, with no files between the stages."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        model=MODEL,
    output:
        vcf=CALLS,
        vcf_index=CALLS + INDEX,
        bed=METHYLATION,
        bed_index=METHYLATION + INDEX,
        fates="results/work/{sample}/all.fates.json",
    log:
        "logs/call/{sample}.log",
    conda:
        DEVICE_ENV
    threads: THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(200),
        gpu=GPUS,
    params:
        job=JOB,
        regions=sample_regions,
        command=command_line,
        settings=parse_settings,
        chemistry=as_json(RUN.chemistry),
        calling=call_settings,
        device=untracked(RUN.compute.device),
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        "{params.job:q} call --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --model={input.model:q} --regions={params.regions:q}"
        " --sample={wildcards.sample:q} --command={params.command:q} --settings={params.settings:q}"
        " --chemistry={params.chemistry:q} --calling={params.calling:q} --device={params.device} --threads={threads}"
        " --gpu-memory={params.gpu_memory} --vcf={output.vcf:q} --bed={output.bed:q} --fates={output.fates:q}"
