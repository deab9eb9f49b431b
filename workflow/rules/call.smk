rule score:
    """Each candidate allele gets a calibrated probability."""
    input:
        features="results/work/{sample}/{shard}.full.features",
        model=MODEL,
    output:
        scores=temp("results/work/{sample}/{shard}.scores"),
    log:
        "logs/score/{sample}.{shard}.log",
    conda:
        DEVICE_ENV
    threads: RUN.threads
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(50),
        gpu=GPUS,
    params:
        job=JOB,
        device=RUN.device,
    shell:
        "{params.job:q} score --log={log:q} --features={input.features:q} --model={input.model:q}"
        " --device={params.device} --threads={threads} --output={output.scores:q}"


rule write:
    """Genotype, estimate methylation, and format one shard of the VCF and the BED."""
    input:
        evidence="results/work/{sample}/{shard}.full.evidence",
        scores=rules.score.output.scores,
        reference=RUN.reference,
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
        pieces=expand(rules.write.output.pieces, shard=SHARDS, allow_missing=True),
        reference=RUN.reference,
        profile=rules.profile.output.profile,
        model=MODEL,
    output:
        vcf="results/calls/{sample}.vcf.gz",
        vcf_index="results/calls/{sample}.vcf.gz.tbi",
        bed="results/methylation/{sample}.cpg.bed.gz",
        bed_index="results/methylation/{sample}.cpg.bed.gz.tbi",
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
        settings=as_json(RUN.parse),
        chemistry=as_json(RUN.chemistry),
    shell:
        "{params.job:q} merge --log={log:q} --pieces {input.pieces:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --model={input.model:q} --sample={wildcards.sample:q}"
        " --command={params.command:q} --settings={params.settings:q} --chemistry={params.chemistry:q}"
        " --vcf={output.vcf:q} --bed={output.bed:q}"
