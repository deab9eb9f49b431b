$schema: "https://json-schema.org/draft/2020-12/schema"
description: Tapwood's configuration, without its empty keys. config/README.md explains each key.
type: object
additionalProperties: false
required: [samples, reference]
properties:
  samples: {type: string, minLength: 1}
  reference: {type: string, minLength: 1}
  regions:
    type: [array, string, integer]
    items: {type: [string, integer]}
  model: {type: string, minLength: 1}
  device: {enum: [auto, cpu, gpu]}
  shards: {type: integer, minimum: 1, maximum: 10000}
  threads: {type: integer, minimum: 1}
  keep_evidence: {type: boolean}
  one_job: {type: boolean}
  gpu_memory: {type: number, minimum: 0, maximum: 1024}
  build: {enum: [GRCh37, GRCh38]}
  giab_url: {type: string, pattern: "^https?://"}
  reads:
    type: object
    additionalProperties: false
    properties:
      min_mapq: {type: integer, minimum: 0, maximum: 255}
      min_baseq: {type: integer, minimum: 0, maximum: 93}
      include_flags: {type: integer, minimum: 0, maximum: 65535}
      exclude_flags: {type: integer, minimum: 0, maximum: 65535}
      nOT: {type: [string, array]}
      nOB: {type: [string, array]}
      max_coverage: {type: integer, minimum: 1, maximum: 100000}
      strand_convention: {enum: [auto, standard, reversed]}
  chemistry:
    type: object
    additionalProperties: false
    properties:
      conversion_rate: {type: number, minimum: 0, maximum: 1}
      background_rate: {type: number, minimum: 0, maximum: 1}
  calling:
    type: object
    additionalProperties: false
    properties:
      ml: {type: number, minimum: 0, maximum: 1}
      variants_only: {type: boolean}
      cpgs_only: {type: boolean}
      all: {type: boolean}
      haploid:
        type: array
        items: {type: [string, integer]}
  training:
    type: object
    additionalProperties: false
    properties:
      trees: {type: integer, minimum: 1, maximum: 10000}
      max_depth: {type: integer, minimum: 1}
      min_leaf: {type: integer, minimum: 1}
      depths:
        type: array
        items: {type: integer, minimum: 1}
        uniqueItems: true
      max_rows: {type: integer, minimum: 1000}
      seed: {type: integer, minimum: 0, maximum: 9223372036854775807}
      shards: {type: integer, minimum: 1}
  qc:
    type: object
    additionalProperties: false
    properties:
      methylated_control: {type: [string, integer]}
      unmethylated_control: {type: [string, integer]}
  outputs:
    type: object
    additionalProperties: false
    properties:
      formats:
        type: array
        items: {enum: [merged, methylkit, bismark, bedgraph, bedmethyl]}
      callable_depth: {type: integer, minimum: 0}
      top_features: {type: integer, minimum: 0}
      matrices: {type: boolean}
  evaluation:
    type: object
    additionalProperties: false
    properties:
      strata:
        type: object
        additionalProperties: {type: string, minLength: 1}
