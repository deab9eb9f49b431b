# Written by scripts/write_schemas.py. A key that is left empty counts as left out.
$schema: https://json-schema.org/draft/2020-12/schema
additionalProperties: false
properties:
  sample: {description: Names the result files., title: Sample, type: string}
  reads:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: A sorted BAM or CRAM.
    title: Reads
  fastq_1:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: 'In place of reads: a lane''s FASTQ file, of read 1 or of single reads.'
    title: Fastq 1
  fastq_2:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: That lane's read 2.
    title: Fastq 2
  umi:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: 'Where the UMIs are: name, RX, or read structures such as 8M+T.'
    title: Umi
  subject:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: The person. Samples of one must match, and those of two must not.
    title: Subject
  kind: {default: normal, description: 'normal, tumour or plasma. The last two are called against their subject''s normal.',
    title: Kind, type: string}
  mutations:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: A VCF of the patient's known mutations, which give the tumour fraction.
    title: Mutations
  group:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: Colours the sample in the report's comparison of methylation.
    title: Group
  father:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: The name of another sample.
    title: Father
  mother:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: The name of another sample.
    title: Mother
  phased_vcf:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: A VCF that gives the sample's phase, in place of its parents.
    title: Phased Vcf
  called_vcf:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: Its VCF from another run. It then only joins the cohort's VCF and families.
    title: Called Vcf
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
  chemistry:
    anyOf:
    - {type: string}
    - {type: 'null'}
    default: null
    description: auto, taps (also 5-Base) or bisulfite (also EM-seq), in place of the config's.
    title: Chemistry
required: [sample]
title: samples
type: object
