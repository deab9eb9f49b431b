rule reformat:
    """A sample's corrected counts, in another tool's format."""
    input:
        bed=METHYLATION,
        reference=REFERENCE,
    output:
        text=FORMATTED,
        index=FORMATTED + INDEX,
    log:
        "logs/reformat/{sample}.{suffix}.log",
    wildcard_constraints:
        suffix="|".join(map(re.escape, FORMATS.values())),
    conda:
        "../../envs/cpu.yaml"
    threads: min(RUN.compute.threads or 3, 3)  # more would wait for the one that reads the BED
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        name=format_name,
    shell:
        "{params.job:q} reformat --log={log:q} --bed={input.bed:q} --reference={input.reference:q}"
        " --name={params.name} --threads={threads} --output={output.text:q}"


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
    benchmark:
        "benchmarks/matrices/cohort.tsv"
    conda:
        "../../envs/cpu.yaml"
    threads: threads_for(1)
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
