$schema: "https://json-schema.org/draft/2020-12/schema"
description: One row of the sample sheet, without its empty cells. config/README.md explains each column.
type: object
required: [sample, reads]
dependentRequired:
  truth: [confident]
  confident: [truth]
properties:
  sample: {type: string}
  reads: {type: string}
  truth: {type: string}
  confident: {type: string}
  giab: {type: string}
  regions: {type: string}
  nOT: {type: string}
  nOB: {type: string}
  sex: {enum: [female, male, unknown, f, m]}
  train: {type: boolean}
  convert: {type: boolean}
