# The chain of rules, with files between them. Where it and `call` could both make a file, it does.
ruleorder: write > call
ruleorder: explain > call


rule parse:
    """Reads become evidence. For training, they are also thinned to lower depths."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        given=GIVEN,
    output:
        evidence=intermediate("results/work/{sample}/{shard}.{depth}.evidence"),
    log:
        "logs/parse/{sample}.{shard}.{depth}.log",
    benchmark:
        "benchmarks/parse/{sample}.{shard}.{depth}.tsv"
    conda:
        DEVICE_ENV
    threads: PARSE_THREADS
    resources:
        mem_mb=parse_memory,
        runtime=parse_minutes,
        gpu=int(RUN.compute.device == "gpu"),
    params:
        job=JOB,
        regions=sample_regions,
        parse=parse_settings,
        callable_depth=RUN.outputs.callable_depth,
        # Of the evidence, only the genotypes of given alleles depend on the user's rates and on ploidy.
        chemistry=sample_chemistry if GIVEN else as_json({}),
        calling=ploidy_settings,
        optional=optional_evidence,
        thin_to=depths_to_thin_to,
        shards=RUN.workflow.shards,
        device=parse_device,
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        "{params.job:q} parse --log={log:q} --reads {input.reads:q} --reference={input.reference:q}"
        " --profile={input.profile:q} --regions={params.regions:q} --parse={params.parse:q}"
        " --callable-depth={params.callable_depth} --thin-to={params.thin_to:q} --shard={wildcards.shard}"
        " --shards={params.shards} --device={params.device} --threads={threads} --gpu-memory={params.gpu_memory}"
        " --chemistry={params.chemistry:q} --calling={params.calling:q} --optional={params.optional:q}"
        " --given {input.given:q} --output={output.evidence:q}"


rule features:
    """Evidence becomes genotype likelihoods and feature rows."""
    input:
        evidence=all_shards("results/work/{sample}/{shard}.{depth}.evidence"),
        profile=settled_profile,
    output:
        features=intermediate(all_shards("results/work/{sample}/{shard}.{depth}.features")),
    log:
        "logs/features/{sample}.{depth}.log",
    benchmark:
        "benchmarks/features/{sample}.{depth}.tsv"
    group:
        features_group
    conda:
        DEVICE_ENV
    threads: STAGE_THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(500),
        gpu=CUDA_GPUS,
    params:
        job=JOB,
        chemistry=sample_chemistry,
        device=untracked(RUN.compute.device),
    shell:
        "{params.job:q} features --log={log:q} --evidence {input.evidence:q} --profile={input.profile:q}"
        " --chemistry={params.chemistry:q} --device={params.device} --threads={threads} --outputs {output.features:q}"


rule score:
    """Each candidate allele gets a calibrated probability."""
    input:
        features=all_shards("results/work/{sample}/{shard}.full.features"),
        profile=settled_profile,
        model=MODEL,
    output:
        scores=intermediate(all_shards("results/work/{sample}/{shard}.scores")),
    log:
        "logs/score/{sample}.log",
    benchmark:
        "benchmarks/score/{sample}.tsv"
    group:
        "device"
    conda:
        DEVICE_ENV
    threads: STAGE_THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(500),
        gpu=GPUS,
    params:
        job=JOB,
        device=untracked(RUN.compute.device),
    shell:
        "{params.job:q} score --log={log:q} --features {input.features:q} --profile={input.profile:q}"
        " --model={input.model:q} --device={params.device} --threads={threads} --outputs {output.scores:q}"


rule write:
    """Genotype, estimate methylation, and write the VCF and the BED with their indexes."""
    input:
        evidence=all_shards("results/work/{sample}/{shard}.full.evidence"),
        scores=all_shards("results/work/{sample}/{shard}.scores"),
        reference=REFERENCE,
        profile=settled_profile,
        model=MODEL,
        given=GIVEN,
        phase=known_phase,
    output:
        **CALL_OUTPUTS,
    log:
        "logs/write/{sample}.log",
    benchmark:
        "benchmarks/write/{sample}.tsv"
    wildcard_constraints:
        sample=STAGED,
    conda:
        "../../envs/cpu.yaml"
    threads: STAGE_THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        regions=sample_regions,
        parse=parse_settings,
        chemistry=sample_chemistry,
        calling=call_settings,
    shell:
        "{params.job:q} write --log={log:q} --evidence {input.evidence:q} --scores {input.scores:q}"
        " --reference={input.reference:q} --profile={input.profile:q} --model={input.model:q}"
        " --parse={params.parse:q} --chemistry={params.chemistry:q} --calling={params.calling:q} --threads={threads}"
        " --sample={wildcards.sample:q} --regions={params.regions:q} --given {input.given:q} --phase {input.phase:q}"
        + file_options(CALL_OUTPUTS)


rule explain:
    """Find the features that moved each passing variant's log-odds most."""
    input:
        evidence=all_shards("results/work/{sample}/{shard}.full.evidence"),
        features=all_shards("results/work/{sample}/{shard}.full.features"),
        scores=all_shards("results/work/{sample}/{shard}.scores"),
        reference=REFERENCE,
        profile=settled_profile,
        model=MODEL,
    output:
        table=TOP_FEATURES,
        index=TOP_FEATURES + INDEX,
    log:
        "logs/explain/{sample}.log",
    benchmark:
        "benchmarks/explain/{sample}.tsv"
    wildcard_constraints:
        sample=STAGED,
    group:
        "device"
    conda:
        DEVICE_ENV
    threads: STAGE_THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(100),
        gpu=GPUS,
    params:
        job=JOB,
        calling=call_settings,
        top=RUN.outputs.top_features,
        device=untracked(RUN.compute.device),
    shell:
        "{params.job:q} explain --log={log:q} --evidence {input.evidence:q} --features {input.features:q}"
        " --scores {input.scores:q} --reference={input.reference:q} --model={input.model:q}"
        " --profile={input.profile:q} --calling={params.calling:q} --top={params.top}"
        " --device={params.device} --threads={threads} --output={output.table:q}"
