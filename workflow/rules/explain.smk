rule explain:
    """Find the features that moved each passing variant's log-odds most."""
    input:
        evidence=all_shards("results/work/{sample}/{shard}.full.evidence"),
        features=all_shards("results/work/{sample}/{shard}.full.features"),
        scores=all_shards("results/work/{sample}/{shard}.scores"),
        reference=REFERENCE,
        model=MODEL,
    output:
        pieces=temp(all_shards("results/work/{sample}/{shard}.explained")),
    log:
        "logs/explain/{sample}.log",
    group:
        "device"
    conda:
        DEVICE_ENV
    threads: THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(100),
        gpu=GPUS,
    params:
        job=JOB,
        chemistry=as_json(RUN.chemistry),
        settings=call_settings,
        top=RUN.outputs.top_features,
        device=untracked(RUN.compute.device),
    shell:
        "{params.job:q} explain --log={log:q} --evidence {input.evidence:q} --features {input.features:q}"
        " --scores {input.scores:q} --reference={input.reference:q} --model={input.model:q}"
        " --chemistry={params.chemistry:q} --settings={params.settings:q} --top={params.top}"
        " --device={params.device} --threads={threads} --outputs {output.pieces:q}"


rule merge_explanations:
    """Join a sample's shards into one indexed table."""
    input:
        pieces=all_shards("results/work/{sample}/{shard}.explained"),
        reference=REFERENCE,
    output:
        table=TOP_FEATURES,
        index=TOP_FEATURES + INDEX,
    log:
        "logs/merge_explanations/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(1000),
    params:
        job=JOB,
    shell:
        "{params.job:q} merge_explanations --log={log:q} --pieces {input.pieces:q} --reference={input.reference:q}"
        " --output={output.table:q}"
