# Written by scripts/write_schemas.py. A key that is left empty counts as left out.
$schema: https://json-schema.org/draft/2020-12/schema
additionalProperties: false
properties:
  samples: {description: The sample sheet., title: Samples, type: string}
  reference: {description: 'The FASTA that the reads were aligned to, or are to be.', title: Reference, type: string}
  regions:
    default: []
    description: chr, chr:start-end or file.bed. None means everywhere.
    items: {type: string}
    title: Regions
    type: array
  model:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: A model file, or starter. With none, samples with a truth set train one.
    title: Model
  somatic_model:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: A model file for tumours and plasma, in place of the starter model.
    title: Somatic Model
  one_job:
    anyOf:
    - {type: boolean}
    - {const: auto, type: string}
    default: auto
    description: Call each sample in one job, or through the stages. With auto, as it needs.
    title: One Job
  shards: {default: 8, description: The parts that a staged sample is parsed in., maximum: 10000, minimum: 1, title: Shards,
    type: integer}
  keep_evidence: {default: false, description: Keep what a new model or threshold starts from., title: Keep Evidence, type: boolean}
  build:
    default: null
    description: Of the truth sets to download.
    enum: [GRCh37, GRCh38]
    title: Build
    type: string
  giab_url: {default: 'https://ftp-trace.ncbi.nlm.nih.gov/ReferenceSamples/giab/release', description: A mirror of Genome
      in a Bottle's release folder., title: Giab Url, type: string}
  device:
    default: auto
    description: Where the stages run. gpu is CUDA; wgpu takes only the forests to a GPU of any maker.
    enum: [auto, cpu, gpu, wgpu]
    title: Device
    type: string
  threads: {default: null, description: CPU threads., minimum: 1, title: Threads, type: integer}
  gpu_memory: {default: 14.0, description: 'The most GiB of GPU memory to use. Below 2, the CPU parses the reads.', maximum: 1024,
    minimum: 0, title: Gpu Memory, type: number}
  alignment:
    additionalProperties: false
    properties:
      aligner: {default: auto, description: 'auto, tapwood, minibwa, or a command that turns interleaved FASTQ on its standard
          input into SAM.', title: Aligner, type: string}
      adapters:
        default: [AGATCGGAAGAGC, CTGTCTCTTATACACATCT]
        description: Trimmed from the reads' 3' ends.
        items: {type: string}
        title: Adapters
        type: array
      min_length: {default: 20, description: A fragment is dropped if trimming leaves a read shorter., minimum: 1, title: Min
          Length, type: integer}
      mark_duplicates: {default: true, description: Turn this off for amplicons without UMIs., title: Mark Duplicates, type: boolean}
      gpu_memory: {default: 21.0, description: 'The most GiB of GPU memory for aligning. A human genome needs 14; with too
          little, the CPU aligns.', maximum: 1024, minimum: 0, title: Gpu Memory, type: number}
    title: alignment
    type: object
  reads:
    additionalProperties: false
    properties:
      min_mapq: {default: 1, description: The least mapping quality of a read., maximum: 255, minimum: 0, title: Min Mapq,
        type: integer}
      min_baseq: {default: 10, description: The least quality of a base., maximum: 93, minimum: 0, title: Min Baseq, type: integer}
      include_flags:
        anyOf:
        - {maximum: 65535, minimum: 0, type: integer}
        - {type: 'null'}
        default: null
        description: A read needs all of these. Unless they are set, mates must face each other within 2,000 bases, with or
          without the proper-pair flag. Flags of pairs do not apply to single-end reads.
        title: Include Flags
      exclude_flags: {default: 3852, description: A read may have none of these., maximum: 65535, minimum: 0, title: Exclude
          Flags, type: integer}
      nOT:
        anyOf:
        - maxItems: 4
          minItems: 4
          prefixItems:
          - {type: integer}
          - {type: integer}
          - {type: integer}
          - {type: integer}
          type: array
        - {type: string}
        default: auto
        description: 'Bases of OT fragments that give no methylation: at read 1''s 5'' and 3'' ends, then at read 2''s. With
          auto, those that the library''s M-bias calls for.'
        title: Not
      nOB:
        anyOf:
        - maxItems: 4
          minItems: 4
          prefixItems:
          - {type: integer}
          - {type: integer}
          - {type: integer}
          - {type: integer}
          type: array
        - {type: string}
        default: auto
        description: The same for OB fragments.
        title: Nob
      max_coverage: {default: 1000, description: 'The most fragments that score and phase one site, or 0 for no cap. Counts
          use all.', maximum: 100000, minimum: 0, title: Max Coverage, type: integer}
      strand_convention:
        default: auto
        description: In a reversed library, such as PBAT, read 2 is the original strand; in a non-directional one, either
          read is. With auto, each read group's own, or its aligner's XG, XR or YD tags.
        enum: [auto, standard, reversed, non-directional]
        title: Strand Convention
        type: string
    title: reads
    type: object
  chemistry:
    additionalProperties: false
    properties:
      conversion_rate:
        anyOf:
        - {maximum: 1, minimum: 0, type: number}
        - {type: 'null'}
        default: null
        description: How often a methylated C reads as T. Unless set, the methylated control's rate, or else 0.98 for taps
          and 0.03 for bisulfite.
        title: Conversion Rate
      background_rate:
        anyOf:
        - {maximum: 1, minimum: 0, type: number}
        - {type: 'null'}
        default: null
        description: How often an unmethylated C does. Unless set, the unmethylated control's rate, or else 0.003 for taps
          and 0.995 for bisulfite.
        title: Background Rate
      name: {default: auto, description: 'taps (also for 5-Base) or bisulfite (also for EM-seq). With auto, the one that the
          reads show.', title: Name, type: string}
    title: chemistry
    type: object
  calling:
    additionalProperties: false
    properties:
      ml: {default: 0.5, description: The probability at which an allele passes., maximum: 1, minimum: 0, title: Ml, type: number}
      variants_only: {default: true, description: Leave CpGs without a variant out of the VCF., title: Variants Only, type: boolean}
      cpgs_only: {default: false, description: Leave variants outside CpGs out of the VCF., title: Cpgs Only, type: boolean}
      no_indels: {default: false, description: Write only SNVs. They are still called with the indels around them., title: No
          Indels, type: boolean}
      all: {default: false, description: Add rejected candidates to the VCF., title: All, type: boolean}
      haploid:
        default: []
        description: Call this contig as haploid.
        items: {type: string}
        title: Haploid
        type: array
      sites:
        anyOf:
        - {type: string}
        - {type: 'null'}
        default: null
        description: Genotype this file's SNVs and indels too, whatever the reads say.
        title: Sites
      phase: {default: false, description: Phase the heterozygous variants. Outputs that name haplotypes imply it., title: Phase,
        type: boolean}
    title: calling
    type: object
  training:
    additionalProperties: false
    properties:
      trees: {default: 400, description: Trees in each forest., maximum: 10000, minimum: 1, title: Trees, type: integer}
      max_depth: {default: 20, description: The greatest depth of a tree., minimum: 1, title: Max Depth, type: integer}
      min_leaf: {default: 5, description: The fewest rows in a leaf., minimum: 1, title: Min Leaf, type: integer}
      depths:
        default: [1, 2, 4, 8, 12, 20, 30, 45]
        description: Each sample is also thinned to those of these that are well below its depth.
        items: {minimum: 1, type: integer}
        title: Depths
        type: array
      max_rows: {default: 2000000, description: The most rows of each class that are held in memory., minimum: 1000, title: Max
          Rows, type: integer}
      seed: {default: 1, description: One seed gives one model., maximum: 9223372036854775808, minimum: 0, title: Seed, type: integer}
      shards: {default: 1, description: Jobs that share the trees., minimum: 1, title: Shards, type: integer}
    title: training
    type: object
  qc:
    additionalProperties: false
    properties:
      methylated_control:
        anyOf:
        - {type: string}
        - {type: 'null'}
        default: null
        description: Gives the conversion rate, or in bisulfite the over-conversion.
        title: Methylated Control
      unmethylated_control:
        anyOf:
        - {type: string}
        - {type: 'null'}
        default: null
        description: Gives the background rate, or in bisulfite the conversion efficiency. Without it, CpCs do.
        title: Unmethylated Control
    title: qc
    type: object
  warn:
    additionalProperties: false
    properties:
      min_conversion: {default: 0.95, description: 'Of the methylated control, in TAPS.', maximum: 1, minimum: 0, title: Min
          Conversion, type: number}
      max_background: {default: 0.01, description: 'The conversion of unmethylated cytosines, in TAPS.', maximum: 1, minimum: 0,
        title: Max Background, type: number}
      min_depth: {default: 10, description: 'The median at covered CpGs or, with targets, the mean over them.', minimum: 0,
        title: Min Depth, type: number}
      max_contamination: {default: 0.03, description: The share of fragments from another person., maximum: 1, minimum: 0,
        title: Max Contamination, type: number}
      min_mapped: {default: 0.8, description: Of the reads that the workflow aligned., maximum: 1, minimum: 0, title: Min
          Mapped, type: number}
      max_duplicates: {default: 0.4, description: Of the mapped reads., maximum: 1, minimum: 0, title: Max Duplicates, type: number}
      max_lost_targets: {default: 0.05, description: 'The share of the targets'' bases that have no reads, or whose target
          dropped out.', maximum: 1, minimum: 0, title: Max Lost Targets, type: number}
      min_efficiency: {default: 0.98, description: 'The conversion of unmethylated cytosines, in bisulfite.', maximum: 1,
        minimum: 0, title: Min Efficiency, type: number}
      max_over_conversion: {default: 0.05, description: 'The conversion of the methylated control, in bisulfite.', maximum: 1,
        minimum: 0, title: Max Over Conversion, type: number}
      max_escaped: {default: 0.02, description: 'The share of molecules that escaped conversion whole, in bisulfite.', maximum: 1,
        minimum: 0, title: Max Escaped, type: number}
    title: warn
    type: object
  fail:
    additionalProperties: false
    properties:
      min_conversion: {default: 0.85, description: 'Of the methylated control, in TAPS.', maximum: 1, minimum: 0, title: Min
          Conversion, type: number}
      max_background: {default: 0.05, description: 'The conversion of unmethylated cytosines, in TAPS.', maximum: 1, minimum: 0,
        title: Max Background, type: number}
      min_depth: {default: 3, description: 'The median at covered CpGs or, with targets, the mean over them.', minimum: 0,
        title: Min Depth, type: number}
      max_contamination: {default: 0.1, description: The share of fragments from another person., maximum: 1, minimum: 0,
        title: Max Contamination, type: number}
      min_mapped: {default: 0.5, description: Of the reads that the workflow aligned., maximum: 1, minimum: 0, title: Min
          Mapped, type: number}
      max_duplicates: {default: 0.9, description: Of the mapped reads., maximum: 1, minimum: 0, title: Max Duplicates, type: number}
      max_lost_targets: {default: 0.3, description: 'The share of the targets'' bases that have no reads, or whose target
          dropped out.', maximum: 1, minimum: 0, title: Max Lost Targets, type: number}
      min_efficiency: {default: 0.95, description: 'The conversion of unmethylated cytosines, in bisulfite.', maximum: 1,
        minimum: 0, title: Min Efficiency, type: number}
      max_over_conversion: {default: 0.15, description: 'The conversion of the methylated control, in bisulfite.', maximum: 1,
        minimum: 0, title: Max Over Conversion, type: number}
      max_escaped: {default: 0.1, description: 'The share of molecules that escaped conversion whole, in bisulfite.', maximum: 1,
        minimum: 0, title: Max Escaped, type: number}
    title: fail
    type: object
  outputs:
    additionalProperties: false
    properties:
      formats:
        default: []
        description: Further formats of methylation.
        items:
          enum: [merged, methylkit, bismark, bedgraph, bedmethyl, modkit, bigwig, cx]
          type: string
        title: Formats
        type: array
      callable_depth: {default: 0, description: The fragments that make a position callable., minimum: 0, title: Callable
          Depth, type: integer}
      gvcf: {default: false, description: Write each sample's variants with reference blocks between them., title: Gvcf, type: boolean}
      cohort_vcf: {default: false, description: Write one VCF with all samples' genotypes. It implies gvcf., title: Cohort
          Vcf, type: boolean}
      matrices: {default: false, description: 'Write counts for the whole cohort, as CpGs by samples.', title: Matrices, type: boolean}
      regions:
        anyOf:
        - additionalProperties: {type: string}
          type: object
        - {type: 'null'}
        default: null
        description: Names and BED files of regions, over which methylation is summed for each sample.
        title: Regions
      qtl: {default: false, description: "Write \u03B2 of the CpGs, and of any regions, as tensorQTL and QTLtools read it.",
        title: Qtl, type: boolean}
      contexts:
        default: []
        description: Write the matrices and the bigWigs of these contexts too. It implies cx.
        items:
          enum: [CHG, CHH]
          type: string
        title: Contexts
        type: array
      top_features: {default: 0, description: Write this many of the features behind each passing variant., minimum: 0, title: Top
          Features, type: integer}
      haplotype_bed: {default: false, description: Write each haplotype's methylation at each CpG., title: Haplotype Bed,
        type: boolean}
      asm: {default: false, description: Write the regions of allele-specific methylation., title: Asm, type: boolean}
      asm_q: {default: 0.05, description: The highest q of an allele-specific region that is written., maximum: 1, minimum: 0,
        title: Asm Q, type: number}
      bam: {default: false, description: 'Write the reads as a modBAM, with their methylation and haplotypes.', title: Bam,
        type: boolean}
      pat: {default: false, description: 'Write the fragments'' patterns of methylation, as wgbstools'' PAT.', title: Pat,
        type: boolean}
      pat_reference:
        anyOf:
        - {type: string}
        - {type: 'null'}
        default: null
        description: The FASTA whose CpGs the PAT numbers, such as that of an atlas. With none, the reference.
        title: Pat Reference
      per_read: {default: false, description: Write a row for each fragment., title: Per Read, type: boolean}
    title: outputs
    type: object
  evaluation:
    additionalProperties: false
    properties:
      strata:
        anyOf:
        - additionalProperties: {type: string}
          type: object
        - {type: 'null'}
        default: null
        description: Names and BED files of regions to report on apart.
        title: Strata
    title: evaluation
    type: object
required: [samples, reference]
title: config
type: object
