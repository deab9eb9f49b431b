rule score:
    """Each candidate allele gets a calibrated probability."""
    input:
        features=of_device_job("results/work/{sample}/{shard}.full.features"),
        model=MODEL,
    output:
        scores=intermediate(of_device_job("results/work/{sample}/{shard}.scores")),
    log:
        device_log("logs/score/{sample}.{shard}.log"),
    group:
        "device"
    conda:
        DEVICE_ENV
    threads: RUN.threads
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(500),
        gpu=GPUS,
    params:
        job=JOB,
        device=untracked(RUN.device),
    shell:
        "{params.job:q} score --log={log:q} --features {input.features:q} --model={input.model:q}"
        " --device={params.device} --threads={threads} --outputs {output.scores:q}"


rule write:
    """Genotype, estimate methylation, and format one shard of the VCF and the BED."""
    input:
        evidence="results/work/{sample}/{shard}.full.evidence",
        scores="results/work/{sample}/{shard}.scores",
        reference=REFERENCE,
    output:
        pieces=temp("results/work/{sample}/{shard}.pieces"),
    log:
        "logs/write/{sample}.{shard}.log",
    conda:
        "../../envs/cpu.yaml"
    threads: RUN.threads
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        chemistry=as_json(RUN.chemistry),
        settings=call_settings,
    shell:
        "{params.job:q} write --log={log:q} --evidence={input.evidence:q} --scores={input.scores:q}"
        " --reference={input.reference:q} --chemistry={params.chemistry:q} --settings={params.settings:q}"
        " --threads={threads} --output={output.pieces:q}"


rule merge:
    """Join a sample's shards, without recompression, and index them."""
    input:
        pieces=expand("results/work/{sample}/{shard}.pieces", shard=SHARDS, allow_missing=True),
        reference=REFERENCE,
        profile=settled_profile,
        model=MODEL,
    output:
        vcf=CALLS,
        vcf_index=CALLS + INDEX,
        bed=METHYLATION,
        bed_index=METHYLATION + INDEX,
    log:
        "logs/merge/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(1000),
    params:
        job=JOB,
        command=command_line,
        settings=parse_settings,
        chemistry=as_json(RUN.chemistry),
    shell:
        "{params.job:q} merge --log={log:q} --pieces {input.pieces:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --model={input.model:q} --sample={wildcards.sample:q}"
        " --command={params.command:q} --settings={params.settings:q} --chemistry={params.chemistry:q}"
        " --vcf={output.vcf:q} --bed={output.bed:q}"
