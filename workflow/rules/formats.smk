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
    shell:
        "{params.job:q} reformat --log={log:q} --bed={input.bed:q} --reference={input.reference:q}"
        " --name={params.name} --threads={threads} --output={output.text:q}"


use rule reformat as bigwig with:
    output:
        text=FORMATTED,
    wildcard_constraints:
        suffix=FORMATS[BIGWIG],
