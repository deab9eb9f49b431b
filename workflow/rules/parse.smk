rule convert:
    """Convert ordinary reads in silico."""
    input:
        reads=reads_to_convert,
        reference=REFERENCE,
    output:
        bam="results/converted/{sample}/{number}.bam",
        index="results/converted/{sample}/{number}.bam.bai",
    log:
        "logs/convert/{sample}.{number}.log",
    wildcard_constraints:
        number=r"\d+",
    conda:
        "../../envs/truth.yaml"
    threads: THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        chemistry=as_json(RUN.chemistry),
        seed=RUN.training.seed,
    shell:
        "{params.job:q} convert --log={log:q} --reads={input.reads:q} --reference={input.reference:q}"
        " --chemistry={params.chemistry:q} --seed={params.seed} --threads={threads} --output={output.bam:q}"


rule profile:
    """Check a library, and find its strand convention and depth."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
    output:
        profile="results/work/{sample}/profile.json",
    log:
        "logs/profile/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    threads: THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100_000),
    params:
        job=JOB,
        settings=parse_settings,
    shell:
        "{params.job:q} profile --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --settings={params.settings:q} --threads={threads} --output={output.profile:q}"


rule parse:
    """Reads become evidence. For training, they are also thinned to lower depths."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
    output:
        evidence=intermediate("results/work/{sample}/{shard}.{depth}.evidence"),
        fates="results/work/{sample}/{shard}.{depth}.fates.json",
    log:
        "logs/parse/{sample}.{shard}.{depth}.log",
    conda:
        "../../envs/cpu.yaml"
    threads: THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=parse_minutes,
    params:
        job=JOB,
        regions=sample_regions,
        settings=parse_settings,
        thin_to=depths_to_thin_to,
        shards=RUN.workflow.shards,
    shell:
        "{params.job:q} parse --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --regions={params.regions:q} --settings={params.settings:q}"
        " --thin-to={params.thin_to:q} --shard={wildcards.shard} --shards={params.shards} --threads={threads}"
        " --output={output.evidence:q} --fates={output.fates:q}"


rule features:
    """Evidence becomes genotype likelihoods and feature rows."""
    input:
        evidence=all_shards("results/work/{sample}/{shard}.{depth}.evidence"),
    output:
        features=intermediate(all_shards("results/work/{sample}/{shard}.{depth}.features")),
    log:
        "logs/features/{sample}.{depth}.log",
    group:
        features_group
    conda:
        DEVICE_ENV
    threads: THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(500),
        gpu=GPUS,
    params:
        job=JOB,
        chemistry=as_json(RUN.chemistry),
        device=untracked(RUN.compute.device),
    shell:
        "{params.job:q} features --log={log:q} --evidence {input.evidence:q} --chemistry={params.chemistry:q}"
        " --device={params.device} --threads={threads} --outputs {output.features:q}"
