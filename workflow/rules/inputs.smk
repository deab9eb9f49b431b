rule index_reference:
    """Index a FASTA through a link, since its own folder may not be ours to write in."""
    input:
        reference=local(RUN.reference),
    output:
        link=LINKED_REFERENCE,
        indexes=multiext(LINKED_REFERENCE, ".fai", ".gzi"),
    log:
        "logs/index_reference/reference.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(200),
    params:
        job=JOB,
        regions=untracked(json.dumps(RUN.named_regions())),
        contigs=untracked(json.dumps(RUN.named_contigs())),
    shell:
        "{params.job:q} index_reference --log={log:q} --reference={input.reference:q} --regions={params.regions:q}"
        " --contigs={params.contigs:q} --link={output.link:q}"


rule index_bam:
    """Likewise for reads."""
    input:
        reads=reads_to_index,
    output:
        link="results/indexes/{sample}/{number}.bam",
        index="results/indexes/{sample}/{number}.bam.csi",
    log:
        "logs/index_reads/{sample}.{number}.log",
    wildcard_constraints:
        number=r"\d+",
    conda:
        "../../envs/cpu.yaml"
    threads: SAMPLE_THREADS
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(500),
    params:
        job=JOB,
    shell:
        "{params.job:q} index_reads --log={log:q} --reads={input.reads:q} --threads={threads} --link={output.link:q}"
        " --index={output.index:q}"


use rule index_bam as index_cram with:
    output:
        link="results/indexes/{sample}/{number}.cram",
        index="results/indexes/{sample}/{number}.cram.crai",


rule download_truth:
    """Fetch a Genome in a Bottle truth set. It runs where Snakemake does, since compute nodes often have no internet."""
    input:
        reference=REFERENCE,
    output:
        truth="results/truth/{genome}.vcf.gz",
        index="results/truth/{genome}.vcf.gz.tbi",
        confident="results/truth/{genome}.bed",
    log:
        "logs/download_truth/{genome}.log",
    wildcard_constraints:
        genome="|".join({sample.giab for sample in RUN.samples.values() if sample.giab}) or "(?!)",
    localrule: True
    conda:
        "../../envs/truth.yaml"
    params:
        job=JOB,
        url=untracked(RUN.workflow.giab_url),
        build=RUN.workflow.build or "",
    shell:
        "{params.job:q} download_truth --log={log:q} --genome={wildcards.genome} --url={params.url:q}"
        " --build={params.build} --reference={input.reference:q} --truth={output.truth:q}"
        " --confident={output.confident:q}"


if RUN.is_demo:

    rule demo:
        """Generate the genome and the samples that the shipped config names."""
        output:
            reference=local(RUN.reference),
            samples=given(path for path in DEMO_FILES if path != RUN.reference),
            indexes=given(DEMO_INDEXES),
        log:
            "logs/demo/data.log",
        conda:
            "../../envs/truth.yaml"
        threads: threads_for(1)
        resources:
            mem_mb=streaming_memory,
            runtime=20,
        params:
            job=JOB,
        shell:
            "{params.job:q} demo --log={log:q} --threads={threads} --reference={output.reference:q}"
