include: "workflow/Snakefile"


# An included file's first rule is not a target, so this file needs its own.
rule tapwood:
    default_target: True
    input:
        rules.all.input,
