rule reformat:
    """A sample's corrected counts, in another tool's format."""
    input:
        bed=METHYLATION,
        reference=REFERENCE,
    output:
        text=FORMATTED,
        index=FORMATTED + INDEX,
    log:
        "logs/reformat/{sample}.{suffix}.log",
    wildcard_constraints:
        suffix="|".join(re.escape(suffix) for name, suffix in FORMATS.items() if name not in (CX, BIGWIG)),
    conda:
        "../../envs/cpu.yaml"
    threads: min(RUN.compute.threads or 3, 3)  # more would wait for the one that reads the BED
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        name=format_name,
    shell:
        "{params.job:q} reformat --log={log:q} --bed={input.bed:q} --reference={input.reference:q}"
        " --name={params.name} --threads={threads} --output={output.text:q}"


use rule reformat as bigwig with:
    output:
        text=FORMATTED,
    wildcard_constraints:
        suffix=FORMATS[BIGWIG],


rule cytosines:
    """Methylation in every context, which only the reads hold."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        model=MODEL,
    output:
        text=CYTOSINES,
        index=CYTOSINES + INDEX,
    log:
        "logs/cytosines/{sample}.log",
    benchmark:
        "benchmarks/cytosines/{sample}.tsv"
    conda:
        DEVICE_ENV
    threads: CALL_THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(100),
        gpu=GPUS,
    params:
        job=JOB,
        regions=sample_regions,
        parse=parse_settings,
        chemistry=as_json(RUN.chemistry),
        calling=call_settings,
        device=untracked(RUN.compute.device),
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        "{params.job:q} cytosines --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --model={input.model:q} --regions={params.regions:q} --parse={params.parse:q}"
        " --chemistry={params.chemistry:q} --calling={params.calling:q} --device={params.device} --threads={threads}"
        " --gpu-memory={params.gpu_memory} --output={output.text:q}"
