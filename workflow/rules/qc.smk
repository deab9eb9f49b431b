rule cohort_masks:
    """The widest end masks that any of the samples that ask for the cohort's needs."""
    input:
        profiles=cohort_profiles,
    output:
        masks="results/work/cohort_masks.json",
    log:
        "logs/cohort_masks/cohort.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=10,
    params:
        job=JOB,
    shell:
        "{params.job:q} cohort_masks --log={log:q} --profiles {input.profiles:q} --output={output.masks:q}"


rule adopt_masks:
    """Put the cohort's masks into a sample's profile."""
    input:
        profile="results/work/{sample}/profile.json",
        masks="results/work/cohort_masks.json",
    output:
        profile="results/work/{sample}/profile.cohort.json",
    log:
        "logs/adopt_masks/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=10,
    params:
        job=JOB,
        parse=parse_settings,
    shell:
        "{params.job:q} adopt_masks --log={log:q} --profile={input.profile:q} --masks={input.masks:q}"
        " --parse={params.parse:q} --output={output.profile:q}"


rule qc:
    """Summarise a sample's profile and tallies, and give it a status."""
    input:
        profile=settled_profile,
        tallies=TALLIES,
        reads=sample_reads,
        reference=REFERENCE,
        regions=region_files,
        alignment=alignment_figures,
    output:
        json=report("results/qc/{sample}.json", caption="../report/qc.rst", category="QC"),
    log:
        "logs/qc/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=sample_minutes(1000),
    params:
        job=JOB,
        sex=lambda wildcards: RUN.samples[wildcards.sample].sex,
        kind=lambda wildcards: RUN.samples[wildcards.sample].kind,
        regions=sample_regions,
        parse=parse_settings,
        spike_ins=as_json(RUN.spike_ins),
        warn=as_json(RUN.warn),
        fail=as_json(RUN.fail),
    shell:
        "{params.job:q} qc --log={log:q} --profile={input.profile:q} --tallies={input.tallies:q}"
        " --reads {input.reads:q} --reference={input.reference:q} --alignment {input.alignment:q}"
        " --sample={wildcards.sample:q} --sex={params.sex} --kind={params.kind} --regions={params.regions:q}"
        " --parse={params.parse:q} --spike-ins={params.spike_ins:q} --warn={params.warn:q} --fail={params.fail:q}"
        " --output={output.json:q}"


rule html_report:
    """One page for the whole run. If one sample is left in the sheet, the table that paired it with others goes."""
    input:
        qc=ALL_QC,
        evaluations=[f"results/evaluation/{name}.json" for name in EVALUATED],
        strongest=if_asked(RUN.outputs.asm, of_finished(STRONGEST)),
        comparison=if_asked(len(RUN.samples) > 1, COMPARISON),
        families=family_results(),
        tumours=somatic_results(),
        model=MODEL,
    output:
        html=report("results/report.html", caption="../report/page.rst", category="Report"),
        status="results/status.tsv",
    log:
        "logs/html_report/report.log",
    conda:
        "../../envs/report.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=20,
    params:
        job=JOB,
        evaluations=evaluations_by_sample,
        strongest=strongest_by_sample,
        run=run_facts,
        obsolete=untracked(if_asked(len(RUN.samples) == 1, str(on_disk(RELATEDNESS)))),
    shell:
        "{params.job:q} report --log={log:q} --qc {input.qc:q} --evaluations={params.evaluations:q}"
        " --strongest={params.strongest:q} --model={input.model:q} --comparison {input.comparison:q}"
        " --run={params.run:q} --output={output.html:q} --status={output.status:q} && rm -f {params.obsolete:q}"


rule multiqc_content:
    """The same figures, for MultiQC to find."""
    input:
        qc=ALL_QC,
        comparison=if_asked(len(RUN.samples) > 1, COMPARISON),
        families=family_results(),
        tumours=somatic_results(),
    output:
        sections=MULTIQC,
    log:
        "logs/multiqc_content/multiqc.log",
    conda:
        "../../envs/report.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=10,
    params:
        job=JOB,
        run=run_facts,
    shell:
        "{params.job:q} multiqc --log={log:q} --qc {input.qc:q} --comparison {input.comparison:q} --run={params.run:q}"
        " --outputs {output.sections:q}"
