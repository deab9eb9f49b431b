rule mutations:
    """Read the known mutations that a sample is monitored at."""
    input:
        vcf=mutations_vcf,
        reference=REFERENCE,
    output:
        alleles=MUTATIONS,
    log:
        "logs/mutations/{sample}.log",
    conda:
        "../../envs/truth.yaml"
    resources:
        mem_mb=sites_memory,
        runtime=minutes(200),
    params:
        job=JOB,
    shell:
        "{params.job:q} mutations --log={log:q} --vcf={input.vcf:q} --reference={input.reference:q}"
        " --output={output.alleles:q}"


rule somatic:
    """Call a tumour or a plasma sample against its subject's normal."""
    input:
        reads=sample_reads,
        reference=REFERENCE,
        profile=settled_profile,
        regions=region_files,
        model=SOMATIC_MODEL,
        normal_reads=of_normal(sample_reads, []),
        normal_profile=of_normal(settled_profile, []),
        mutations=known_mutations,
    output:
        **SOMATIC_OUTPUTS,
    log:
        "logs/somatic/{sample}.log",
    benchmark:
        "benchmarks/somatic/{sample}.tsv"
    conda:
        DEVICE_ENV
    threads: CALL_THREADS
    resources:
        mem_mb=somatic_memory,
        runtime=sample_minutes(100),
        gpu=GPUS,
    params:
        job=JOB,
        regions=sample_regions,
        parse=parse_settings,
        chemistry=sample_chemistry,
        calling=somatic_settings,
        spike_ins=as_json(RUN.spike_ins),
        normal=normal_name,
        normal_parse=of_normal(parse_settings),
        normal_chemistry=of_normal(sample_chemistry),
        device=untracked(RUN.compute.device),
        gpu_memory=untracked(RUN.compute.gpu_memory),
    shell:
        "{params.job:q} somatic --log={log:q} --sample={wildcards.sample:q} --reads {input.reads:q}"
        " --reference={input.reference:q} --profile={input.profile:q} --model={input.model:q}"
        " --mutations {input.mutations:q} --normal={params.normal:q} --normal-reads {input.normal_reads:q}"
        " --normal-profile {input.normal_profile:q} --normal-parse={params.normal_parse:q}"
        " --normal-chemistry={params.normal_chemistry:q} --regions={params.regions:q} --parse={params.parse:q}"
        " --chemistry={params.chemistry:q} --calling={params.calling:q} --spike-ins={params.spike_ins:q}"
        " --device={params.device} --threads={threads} --gpu-memory={params.gpu_memory} --files vcf {output.vcf:q}"
        " --files segments {output.segments:q} --files molecules {output.molecules:q} --files json {output.json:q}"
