rule score:
    """Each candidate allele gets a calibrated probability."""
    input:
        features=all_shards("results/work/{sample}/{shard}.full.features"),
        model=MODEL,
    output:
        scores=intermediate(all_shards("results/work/{sample}/{shard}.scores")),
    log:
        "logs/score/{sample}.log",
    group:
        "device"
    conda:
        DEVICE_ENV
    threads: THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(500),
        gpu=GPUS,
    params:
        job=JOB,
        device=untracked(RUN.compute.device),
    shell:
        "{params.job:q} score --log={log:q} --features {input.features:q} --model={input.model:q}"
        " --device={params.device} --threads={threads} --outputs {output.scores:q}"


rule write:
    """Genotype, estimate methylation, and write the VCF and the BED with their indexes."""
    input:
        evidence=all_shards("results/work/{sample}/{shard}.full.evidence"),
        scores=all_shards("results/work/{sample}/{shard}.scores"),
        reference=REFERENCE,
        profile=settled_profile,
        model=MODEL,
    output:
        vcf=CALLS,
        vcf_index=CALLS + INDEX,
        bed=METHYLATION,
        bed_index=METHYLATION + INDEX,
    log:
        "logs/write/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    threads: THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        command=command_line,
        settings=parse_settings,
        chemistry=as_json(RUN.chemistry),
        calling=call_settings,
    shell:
        "{params.job:q} write --log={log:q} --evidence {input.evidence:q} --scores {input.scores:q}"
        " --reference={input.reference:q} --profile={input.profile:q} --model={input.model:q}"
        " --sample={wildcards.sample:q} --command={params.command:q} --settings={params.settings:q}"
        " --chemistry={params.chemistry:q} --calling={params.calling:q} --threads={threads}"
        " --vcf={output.vcf:q} --bed={output.bed:q}"
