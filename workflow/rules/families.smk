rule unphased:
    """Call a child's variants, which its parents are then observed at."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        model=MODEL,
        given=[],
        phase=[],
    output:
        vcf=temp(UNPHASED),
        index=temp(UNPHASED + INDEX),
    log:
        "logs/unphased/{sample}.log",
    conda:
        DEVICE_ENV
    threads: CALL_THREADS
    resources:
        mem_mb=device_memory,
        runtime=sample_minutes(200),
        gpu=GPUS,
    params:
        job=JOB,
        regions=sample_regions,
        parse=parse_settings,
        chemistry=sample_chemistry,
        calling=unphased_settings,
        outputs=as_json({}),
        device=untracked(RUN.compute.device),
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        CALL_COMMAND + file_options(["vcf"])


rule family:
    """Check a child's pedigree, phase it by transmission, and find its de novo variants."""
    input:
        unpack(panel_files),
        reference=REFERENCE,
    output:
        vcf=FAMILY_VCF,
        index=FAMILY_VCF + INDEX,
        de_novo=DE_NOVO,
        de_novo_index=DE_NOVO + INDEX,
        figures=FAMILY_FIGURES,
    log:
        "logs/family/{sample}.log",
    benchmark:
        "benchmarks/family/{sample}.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(20),
    params:
        job=JOB,
        parents=parent_names,
    shell:
        "{params.job:q} family --log={log:q} --child={wildcards.sample:q} --parents={params.parents:q}"
        " --union={input.union:q} --observed {input.observed:q} --reference={input.reference:q}"
        " --vcf={output.vcf:q} --de-novo={output.de_novo:q} --figures={output.figures:q}"


rule phase:
    """Read a sample's phase from the user's VCF, or from its family's."""
    input:
        vcf=phased_vcf,
        reads=sample_reads,
        reference=REFERENCE,
        regions=region_files,
    output:
        phase=PHASE,
    log:
        "logs/phase/{sample}.log",
    conda:
        "../../envs/truth.yaml"
    resources:
        mem_mb=sites_memory,
        runtime=minutes(200),
    params:
        job=JOB,
        names=sample_names,
        regions=sample_regions,
    shell:
        "{params.job:q} phase --log={log:q} --vcf={input.vcf:q} --names={params.names:q} --reads {input.reads:q}"
        " --reference={input.reference:q} --regions={params.regions:q} --output={output.phase:q}"
