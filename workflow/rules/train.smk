rule label:
    """Label candidates from the truth set, inside its confident regions."""
    input:
        unpack(sample_truth),
        features=training_features,
        reference=REFERENCE,
    output:
        examples=temp("results/work/{sample}/{shard}.examples"),
    log:
        "logs/label/{sample}.{shard}.log",
    benchmark:
        "benchmarks/label/{sample}.{shard}.tsv"
    conda:
        "../../envs/truth.yaml"
    resources:
        mem_mb=truth_memory,
        runtime=minutes(50),
    params:
        job=JOB,
        settings=as_json(RUN.training),
    shell:
        "{params.job:q} label --log={log:q} --features {input.features:q} --reference={input.reference:q}"
        " --truth={input.truth:q} --confident={input.confident:q} --settings={params.settings:q}"
        " --output={output.examples:q}"


rule train:
    """Grow one share of the trees of every forest."""
    input:
        examples=training_examples,
    output:
        trees=temp("results/model/trees.{shard}.npz"),
    log:
        "logs/train/{shard}.log",
    benchmark:
        "benchmarks/train/{shard}.tsv"
    conda:
        DEVICE_ENV
    threads: threads_for(RUN.training_shards)
    resources:
        mem_mb=training_memory,
        runtime=minutes(1),
        gpu=CUDA_GPUS,
    params:
        job=JOB,
        settings=as_json(RUN.training),
        shards=RUN.training_shards,
        device=untracked(RUN.compute.device),
    shell:
        "{params.job:q} train --log={log:q} --examples {input.examples:q} --settings={params.settings:q}"
        " --shard={wildcards.shard} --shards={params.shards} --device={params.device} --threads={threads}"
        " --output={output.trees:q}"


rule calibrate:
    """Join the trees, and fit each forest's Platt curve on rows held out from it."""
    input:
        examples=training_examples,
        trees=expand("results/model/trees.{shard}.npz", shard=range(RUN.training_shards)),
        profiles=expand("results/work/{sample}/profile.json", sample=RUN.controls),
        reference=REFERENCE,
    output:
        model=str(TRAINED_MODEL),
    log:
        "logs/calibrate/model.log",
    conda:
        DEVICE_ENV
    resources:
        mem_mb=training_memory,
        runtime=minutes(50),
        gpu=GPUS,
    params:
        job=JOB,
        samples=as_json(RUN.controls),
        settings=as_json(RUN.training),
        device=untracked(RUN.compute.device),
    shell:
        "{params.job:q} calibrate --log={log:q} --examples {input.examples:q} --trees {input.trees:q}"
        " --reference={input.reference:q} --samples={params.samples:q} --settings={params.settings:q}"
        " --profiles {input.profiles:q} --device={params.device} --output={output.model:q}"
