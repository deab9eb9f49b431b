rule reformat:
    """A sample's corrected counts, in another tool's format."""
    input:
        counts=METHYLATION,
        reference=REFERENCE,
    output:
        text=FORMATTED,
        index=FORMATTED + INDEX,
    log:
        "logs/reformat/{sample}.{suffix}.log",
    wildcard_constraints:
        suffix="|".join(re.escape(suffix) for name, suffix in FORMATS.items() if name not in (CX, BIGWIG)),
    conda:
        "../../envs/cpu.yaml"
    threads: min(RUN.compute.threads or 3, 3)  # more would wait for the one that reads the BED
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        name=format_name,
        context=context_name,
    shell:
        "{params.job:q} reformat --log={log:q} --counts={input.counts:q} --reference={input.reference:q}"
        " --context={params.context} --name={params.name} --threads={threads} --output={output.text:q}"


use rule reformat as bigwig with:
    output:
        text=FORMATTED,
    wildcard_constraints:
        suffix=FORMATS[BIGWIG],


use rule reformat as context_bigwig with:
    input:
        counts=CYTOSINES,
        reference=REFERENCE,
    output:
        text=CONTEXT_BIGWIG,
    log:
        "logs/reformat/{context}/{sample}.log",
