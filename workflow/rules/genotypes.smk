rule called:
    """Read the alleles that a sample calls."""
    input:
        vcf=called_vcf,
        reference=REFERENCE,
    output:
        alleles=CALLED,
    log:
        "logs/called/{sample}.log",
    conda:
        "../../envs/truth.yaml"
    resources:
        mem_mb=sites_memory,
        runtime=minutes(20),
    params:
        job=JOB,
        calling=plain_call_settings,
    shell:
        "{params.job:q} called --log={log:q} --vcf={input.vcf:q} --reference={input.reference:q}"
        " --calling={params.calling:q} --output={output.alleles:q}"


rule union:
    """List the alleles that any sample of a panel calls."""
    input:
        called=panel_alleles,
        reference=REFERENCE,
    output:
        union=UNION,
    log:
        "logs/union/{panel}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=union_memory,
        runtime=cohort_minutes(0.5),
    params:
        job=JOB,
    shell:
        "{params.job:q} union --log={log:q} --called {input.called:q} --reference={input.reference:q}"
        " --output={output.union:q}"


rule observe:
    """Read a sample again at its panel's alleles. The earlier output is kept, so only new alleles cost reading."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        model=MODEL,
        union=UNION,
        called=CALLED,
    output:
        observed=update(OBSERVED),
    log:
        "logs/observe/{panel}/{sample}.log",
    benchmark:
        "benchmarks/observe/{panel}/{sample}.tsv"
    conda:
        DEVICE_ENV
    threads: CALL_THREADS
    resources:
        mem_mb=observe_memory,
        runtime=sample_minutes(100),
        gpu=GPUS,
    params:
        job=JOB,
        regions=sample_regions,
        parse=parse_settings,
        chemistry=sample_chemistry,
        calling=plain_call_settings,
        device=untracked(RUN.compute.device),
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        "{params.job:q} observe --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --model={input.model:q} --union={input.union:q} --called={input.called:q}"
        " --regions={params.regions:q} --parse={params.parse:q} --chemistry={params.chemistry:q}"
        " --calling={params.calling:q} --device={params.device} --threads={threads} --gpu-memory={params.gpu_memory}"
        " --output={output.observed:q}"


rule cohort_shard:
    """Genotype all samples together at one part of the union."""
    input:
        unpack(panel_files),
        reference=REFERENCE,
    output:
        vcf=temp("results/cohort/{shard}.part.vcf.gz"),
    log:
        "logs/cohort_shard/{shard}.log",
    benchmark:
        "benchmarks/cohort_shard/{shard}.tsv"
    conda:
        "../../envs/cpu.yaml"
    threads: threads_for(RUN.workflow.shards, least=2)
    resources:
        mem_mb=cohort_memory,
        runtime=cohort_minutes(5 / RUN.workflow.shards),
    params:
        job=JOB,
        samples=as_json(COHORT_SAMPLES),
        unfinished=as_json(UNFINISHED),
        shards=RUN.workflow.shards,
    shell:
        "{params.job:q} cohort_shard --log={log:q} --union={input.union:q} --observed {input.observed:q}"
        " --samples={params.samples:q} --unfinished={params.unfinished:q} --reference={input.reference:q}"
        " --shard={wildcards.shard} --shards={params.shards} --threads={threads} --output={output.vcf:q}"


rule cohort_vcf:
    """Join the parts."""
    input:
        shards=all_shards("results/cohort/{shard}.part.vcf.gz"),
    output:
        vcf=COHORT_VCF,
        index=COHORT_VCF + INDEX,
    log:
        "logs/cohort_vcf/cohort.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
    shell:
        "{params.job:q} cohort_vcf --log={log:q} --shards {input.shards:q} --output={output.vcf:q}"
        " --index={output.index:q}"
