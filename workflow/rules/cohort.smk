rule compare:
    """Which samples are one person, and whose methylation is alike."""
    input:
        fingerprints=of_finished(FINGERPRINT),
    output:
        relatedness=RELATEDNESS,
        comparison=COMPARISON,
    log:
        "logs/compare/cohort.log",
    benchmark:
        "benchmarks/compare/cohort.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=cohort_memory,
        runtime=cohort_minutes(0.1),
    params:
        job=JOB,
        subjects=as_json({name: RUN.samples[name].subject for name in FINISHED}),
    shell:
        "{params.job:q} compare --log={log:q} --fingerprints {input.fingerprints:q} --subjects={params.subjects:q}"
        " --relatedness={output.relatedness:q} --comparison={output.comparison:q}"


rule matrices:
    """Methylated counts and coverage, of CpGs by samples."""
    input:
        counts=of_finished(METHYLATION),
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
        mem_mb=cohort_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        samples=as_json(FINISHED),
        context=context_name,
        spike_ins=as_json(RUN.spike_ins),
    shell:
        "{params.job:q} matrices --log={log:q} --counts {input.counts:q} --context={params.context}"
        " --samples={params.samples:q} --reference={input.reference:q} --spike-ins={params.spike_ins:q}"
        " --threads={threads} --methylated={output.methylated:q} --coverage={output.coverage:q}"


rule region_sums:
    """A sample's methylation, summed over each of the user's regions."""
    input:
        counts=METHYLATION,
        regions=summed_regions,
        reference=REFERENCE,
    output:
        sums=REGION_SUMS,
    log:
        "logs/region_sums/{sample}.{regions}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        context=context_name,
    shell:
        "{params.job:q} region_sums --log={log:q} --counts={input.counts:q} --context={params.context}"
        " --regions={input.regions:q} --reference={input.reference:q} --output={output.sums:q}"


rule region_matrices:
    """The same for all, as regions by samples."""
    input:
        sums=of_finished(REGION_SUMS),
        regions=summed_regions,
        reference=REFERENCE,
    output:
        methylated="results/cohort/regions/{regions}.methylated.tsv.gz",
        coverage="results/cohort/regions/{regions}.coverage.tsv.gz",
    log:
        "logs/region_matrices/{regions}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        samples=as_json(FINISHED),
    shell:
        "{params.job:q} region_matrices --log={log:q} --sums {input.sums:q} --samples={params.samples:q}"
        " --regions={input.regions:q} --reference={input.reference:q} --methylated={output.methylated:q}"
        " --coverage={output.coverage:q}"


# CHG and CHH take the same three rules, from the cytosine reports.
use rule matrices as context_matrices with:
    input:
        counts=of_finished(CYTOSINES),
        reference=REFERENCE,
    output:
        methylated="results/cohort/{context}/methylated.tsv.gz",
        coverage="results/cohort/{context}/coverage.tsv.gz",
    log:
        "logs/matrices/{context}.log",
    benchmark:
        "benchmarks/matrices/{context}.tsv"


use rule region_sums as context_region_sums with:
    input:
        counts=CYTOSINES,
        regions=summed_regions,
        reference=REFERENCE,
    output:
        sums=CONTEXT_SUMS,
    log:
        "logs/region_sums/{context}/{sample}.{regions}.log",


use rule region_matrices as context_region_matrices with:
    input:
        sums=of_finished(CONTEXT_SUMS),
        regions=summed_regions,
        reference=REFERENCE,
    output:
        methylated="results/cohort/{context}/regions/{regions}.methylated.tsv.gz",
        coverage="results/cohort/{context}/regions/{regions}.coverage.tsv.gz",
    log:
        "logs/region_matrices/{context}/{regions}.log",


rule cohort_shard:
    """All samples' genotypes in one part of the genome."""
    input:
        gvcfs=of_finished(GVCF),
        indexes=of_finished(GVCF + INDEX),
        reference=REFERENCE,
    output:
        vcf=temp("results/cohort/{shard}.part.vcf.gz"),
    log:
        "logs/cohort_shard/{shard}.log",
    benchmark:
        "benchmarks/cohort_shard/{shard}.tsv"
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=cohort_memory,
        runtime=cohort_minutes(10 / RUN.workflow.shards),
    params:
        job=JOB,
        samples=as_json(FINISHED),
        unfinished=as_json(UNFINISHED),
        shards=RUN.workflow.shards,
    shell:
        "{params.job:q} cohort_shard --log={log:q} --gvcfs {input.gvcfs:q} --samples={params.samples:q}"
        " --unfinished={params.unfinished:q} --reference={input.reference:q} --shard={wildcards.shard}"
        " --shards={params.shards} --output={output.vcf:q}"


rule cohort_vcf:
    """Join the parts."""
    input:
        shards=all_shards("results/cohort/{shard}.part.vcf.gz"),
    output:
        vcf=COHORT_VCF,
        index=COHORT_VCF + INDEX,
    log:
        "logs/cohort_vcf/cohort.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
    shell:
        "{params.job:q} cohort_vcf --log={log:q} --shards {input.shards:q} --output={output.vcf:q}"
        " --index={output.index:q}"
