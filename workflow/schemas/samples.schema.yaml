# Written by scripts/write_schemas.py. A key that is left empty counts as left out.
$schema: https://json-schema.org/draft/2020-12/schema
additionalProperties: false
properties:
  sample: {description: Names the result files., title: Sample, type: string}
  reads: {description: A sorted BAM or CRAM., title: Reads, type: string}
  truth:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: A VCF of true variants.
    title: Truth
  confident:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: A BED of where the truth set is complete.
    title: Confident
  giab:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: The genome whose truth set is to be downloaded.
    title: Giab
  regions:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: In place of the config's.
    title: Regions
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
    - {type: 'null'}
    default: null
    description: In place of the config's.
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
    - {type: 'null'}
    default: null
    description: In place of the config's.
    title: Nob
  sex:
    default: unknown
    description: A male's X and Y are haploid.
    enum: [unknown, female, male, f, m]
    title: Sex
    type: string
  train: {default: true, description: Whether a sample with a truth set trains the model., title: Train, type: boolean}
  convert: {default: false, description: 'Whether these are ordinary reads, to be converted in silico.', title: Convert, type: boolean}
required: [sample, reads]
title: samples
type: object
