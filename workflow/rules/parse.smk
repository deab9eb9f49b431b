rule convert:
    """Convert ordinary reads in silico."""
    input:
        reads=reads_to_convert,
        reference=RUN.reference,
    output:
        bam="results/converted/{sample}/{number}.bam",
        index="results/converted/{sample}/{number}.bam.bai",
    log:
        "logs/convert/{sample}.{number}.log",
    wildcard_constraints:
        number=r"\d+",
    conda:
        "../../envs/truth.yaml"
    threads: RUN.threads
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
        reference=RUN.reference,
    output:
        profile="results/work/{sample}/profile.json",
    log:
        "logs/profile/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=10,
    params:
        job=JOB,
        settings=as_json(RUN.parse),
    shell:
        "{params.job:q} profile --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --settings={params.settings:q} --threads={threads} --output={output.profile:q}"


rule parse:
    """Reads become evidence. For training, they are also thinned to lower depths."""
    input:
        reads=sample_reads,
        reference=RUN.reference,
        profile=rules.profile.output.profile,
        regions=RUN.region_files,
    output:
        evidence=temp("results/work/{sample}/{shard}.{depth}.evidence"),
    log:
        "logs/parse/{sample}.{shard}.{depth}.log",
    conda:
        "../../envs/cpu.yaml"
    threads: RUN.threads
    resources:
        mem_mb=streaming_memory,
        runtime=parse_minutes,
    params:
        job=JOB,
        regions=as_json(RUN.regions),
        settings=as_json(RUN.parse),
        thin_to=depths_to_thin_to,
        shards=RUN.shards,
    shell:
        "{params.job:q} parse --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --regions={params.regions:q} --settings={params.settings:q}"
        " --thin-to={params.thin_to:q} --shard={wildcards.shard} --shards={params.shards} --threads={threads}"
        " --output={output.evidence:q}"


rule features:
    """Evidence becomes genotype likelihoods and feature rows."""
    input:
        evidence=rules.parse.output.evidence,
    output:
        features=temp("results/work/{sample}/{shard}.{depth}.features"),
    log:
        "logs/features/{sample}.{shard}.{depth}.log",
    conda:
        DEVICE_ENV
    threads: RUN.threads
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(50),
        gpu=GPUS,
    params:
        job=JOB,
        chemistry=as_json(RUN.chemistry),
        device=RUN.device,
    shell:
        "{params.job:q} features --log={log:q} --evidence={input.evidence:q} --chemistry={params.chemistry:q}"
        " --device={params.device} --threads={threads} --output={output.features:q}"
