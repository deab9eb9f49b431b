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
    benchmark:
        "benchmarks/convert/{sample}.{number}.tsv"
    wildcard_constraints:
        number=r"\d+",
    conda:
        "../../envs/truth.yaml"
    threads: SAMPLE_THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        chemistry=sample_chemistry,
        seed=RUN.training.seed,
    shell:
        "{params.job:q} convert --log={log:q} --reads={input.reads:q} --reference={input.reference:q}"
        " --chemistry={params.chemistry:q} --seed={params.seed} --threads={threads} --output={output.bam:q}"


rule profile:
    """Check a library, and fit its strands and its chemistry."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
    output:
        profile="results/work/{sample}/profile.json",
    log:
        "logs/profile/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    threads: SAMPLE_THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100_000),
    params:
        job=JOB,
        parse=parse_settings,
        chemistry=lambda wildcards: RUN.chemistry_of(wildcards.sample).name,
        spike_ins=as_json(RUN.spike_ins),
    shell:
        "{params.job:q} profile --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --parse={params.parse:q} --chemistry={params.chemistry} --spike-ins={params.spike_ins:q}"
        " --threads={threads} --output={output.profile:q}"
