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
        tumours=as_json([name for name in FINISHED if name in RUN.matches]),
    shell:
        "{params.job:q} compare --log={log:q} --fingerprints {input.fingerprints:q} --subjects={params.subjects:q}"
        " --tumours={params.tumours:q} --relatedness={output.relatedness:q} --comparison={output.comparison:q}"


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


rule qtl:
    """β of CpGs by samples, for the mapping of methylation QTLs."""
    input:
        counts=of_finished(METHYLATION),
        reference=REFERENCE,
    output:
        **phenotype_files("cpgs"),
    log:
        "logs/qtl/cpgs.log",
    conda:
        "../../envs/cpu.yaml"
    threads: threads_for(1)
    resources:
        mem_mb=cohort_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        samples=as_json(FINISHED),
        spike_ins=as_json(RUN.spike_ins),
    shell:
        "{params.job:q} qtl --log={log:q} --counts {input.counts:q} --samples={params.samples:q}"
        " --reference={input.reference:q} --spike-ins={params.spike_ins:q} --threads={threads}"
        " --tensorqtl={output.tensorqtl:q} --qtltools={output.qtltools:q}"


rule region_qtl:
    """The same of regions."""
    input:
        sums=of_finished(REGION_SUMS),
        regions=summed_regions,
        reference=REFERENCE,
    output:
        **phenotype_files("regions/{regions}"),
    log:
        "logs/qtl/regions/{regions}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=minutes(100),
    params:
        job=JOB,
        samples=as_json(FINISHED),
    shell:
        "{params.job:q} region_qtl --log={log:q} --sums {input.sums:q} --samples={params.samples:q}"
        " --regions={input.regions:q} --reference={input.reference:q} --tensorqtl={output.tensorqtl:q}"
        " --qtltools={output.qtltools:q}"
