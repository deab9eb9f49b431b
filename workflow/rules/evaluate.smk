rule evaluate:
    """Precision, recall and F1, on the regions that the model did not see."""
    input:
        unpack(sample_truth),
        calls=CALLS,
        reference=REFERENCE,
        profile=settled_profile,
        model=MODEL,
        regions=region_files,
        strata=given(RUN.strata.values()),
    output:
        json=report("results/evaluation/{sample}.json", category="Evaluation"),
    log:
        "logs/evaluate/{sample}.log",
    benchmark:
        "benchmarks/evaluate/{sample}.tsv"
    conda:
        "../../envs/truth.yaml"
    resources:
        mem_mb=truth_memory,
        runtime=minutes(50),
    params:
        job=JOB,
        regions=sample_regions,
        strata=as_json(RUN.strata),
    shell:
        "{params.job:q} evaluate --log={log:q} --calls={input.calls:q} --reference={input.reference:q}"
        " --truth={input.truth:q} --confident={input.confident:q} --profile={input.profile:q} --model={input.model:q}"
        " --regions={params.regions:q} --strata={params.strata:q} --output={output.json:q}"
