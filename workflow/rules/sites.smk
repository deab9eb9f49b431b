rule sites:
    """Read the alleles at which every sample is genotyped, once for all of them."""
    input:
        vcf=local(RUN.calling.sites),
        reference=REFERENCE,
    output:
        GIVEN,
    log:
        "logs/sites.log",
    conda:
        "../../envs/truth.yaml"
    resources:
        mem_mb=sites_memory,
        runtime=minutes(20),
    params:
        job=JOB,
    shell:
        "{params.job:q} sites --log={log:q} --vcf={input.vcf:q} --reference={input.reference:q} --output={output:q}"
