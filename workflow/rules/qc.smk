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
    """Summarise a sample's profile and tallies."""
    input:
        profile=settled_profile,
        tallies=TALLIES,
    output:
        json=report("results/qc/{sample}.json", caption="../report/qc.rst", category="QC"),
    log:
        "logs/qc/{sample}.log",
    conda:
        "../../envs/cpu.yaml"
    resources:
        mem_mb=streaming_memory,
        runtime=10,
    params:
        job=JOB,
        parse=parse_settings,
        spike_ins=as_json(RUN.spike_ins),
    shell:
        "{params.job:q} qc --log={log:q} --profile={input.profile:q} --tallies={input.tallies:q}"
        " --sample={wildcards.sample:q} --parse={params.parse:q} --spike-ins={params.spike_ins:q} --output={output.json:q}"


rule html_report:
    """One page for the whole run."""
    input:
        qc=ALL_QC,
        evaluations=[f"results/evaluation/{name}.json" for name in EVALUATED],
        strongest=[STRONGEST.format(sample=name) for name in RUN.samples if RUN.outputs.asm],
        model=MODEL,
    output:
        html=report("results/report.html", caption="../report/page.rst", category="Report"),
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
    shell:
        "{params.job:q} report --log={log:q} --qc {input.qc:q} --evaluations={params.evaluations:q}"
        " --strongest={params.strongest:q} --model={input.model:q} --output={output.html:q}"


rule multiqc_content:
    """The same figures, for MultiQC to find."""
    input:
        qc=ALL_QC,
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
    shell:
        "{params.job:q} multiqc --log={log:q} --qc {input.qc:q} --outputs {output.sections:q}"
