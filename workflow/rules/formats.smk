rule reformat:
    """A sample's corrected counts, in another tool's format."""
    input:
        bed=METHYLATION,
    output:
        text="results/formats/{sample}.{suffix}",
    log:
        "logs/reformat/{sample}.{suffix}.log",
    wildcard_constraints:
        suffix="|".join(map(re.escape, FORMATS.values())),
    conda:
        "../../envs/cpu.yaml"
    threads: min(THREADS, 3)
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        name=format_name,
    shell:
        "{params.job:q} reformat --log={log:q} --bed={input.bed:q} --name={params.name} --threads={threads}"
        " --output={output.text:q}"


if RUN.outputs.callable_depth:

    rule callable_regions:
        """Where a sample had enough fragments to show a variant."""
        input:
            evidence=all_shards("results/work/{sample}/{shard}.full.evidence"),
        output:
            bed=CALLABLE,
            bed_index=CALLABLE + INDEX,
        log:
            "logs/callable_regions/{sample}.log",
        conda:
            "../../envs/cpu.yaml"
        resources:
            mem_mb=streaming_memory,
            runtime=sample_minutes(2000),
        params:
            job=JOB,
        shell:
            "{params.job:q} callable_regions --log={log:q} --evidence {input.evidence:q} --output={output.bed:q}"
            " --index={output.bed_index:q}"


rule matrices:
    """Methylated counts and coverage, of CpGs by samples."""
    input:
        beds=[METHYLATION.format(sample=name) for name in RUN.samples],
        reference=REFERENCE,
    output:
        methylated="results/cohort/methylated.tsv.gz",
        coverage="results/cohort/coverage.tsv.gz",
    log:
        "logs/matrices/cohort.log",
    conda:
        "../../envs/cpu.yaml"
    threads: THREADS
    resources:
        mem_mb=matrix_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        samples=as_json(list(RUN.samples)),
        spike_ins=as_json(RUN.spike_ins),
    shell:
        "{params.job:q} matrices --log={log:q} --beds {input.beds:q} --samples={params.samples:q}"
        " --reference={input.reference:q} --spike-ins={params.spike_ins:q} --threads={threads}"
        " --methylated={output.methylated:q} --coverage={output.coverage:q}"
