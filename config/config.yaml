# Every value is the default, but for the first two. config/README.md says more of each.
# As shipped, this runs the demo, whose data the workflow generates.
samples: config/samples.tsv
reference: demo/data/reference.fa

# chr, chr:start-end or file.bed. None means the whole genome.
regions: []

# A model file, or `starter`. With none, samples that have a truth set train one; if none has, the starter is used.
model: null
# A model file for tumours and plasma. With none, the somatic starter model is used.
somatic_model: null

# auto, cpu or gpu: where parsing, features, training and scoring run. wgpu takes only scoring to a GPU of any maker.
device: auto
# The most GiB of GPU memory for a job that calls. Below 2, the CPU parses the reads.
gpu_memory: 14

# The most threads for one job. With none, each takes what suits it.
threads: null

# true calls each sample in a single job, and false through a chain of stages. With auto, only samples that train the
# model, or keep their evidence, take the stages.
one_job: auto
# The parts that such a sample is parsed in.
shards: 8
# Keep what a new model or threshold starts from, so that neither needs the reads again.
keep_evidence: false

# GRCh37 or GRCh38, for truth sets that the sheet names in its giab column. With none, the reference tells.
build: null

# A mirror of Genome in a Bottle's release folder. With none, NCBI's is used.
giab_url: null

# For samples that come as FASTQ files.
alignment:
  # auto, tapwood, minibwa, or a command of your own.
  aligner: auto
  # Illumina's TruSeq and Nextera.
  adapters: [AGATCGGAAGAGC, CTGTCTCTTATACACATCT]
  min_length: 20
  # Turn this off for amplicons without UMIs.
  mark_duplicates: true
  # The most GiB of GPU memory for aligning. A human genome needs 14; with too little, the CPU aligns.
  gpu_memory: 21

reads:
  min_mapq: 1
  min_baseq: 10
  # With none, a pair is used if its reads face each other within 2,000 bases. 3 asks for the aligner's proper-pair flag.
  include_flags: null
  exclude_flags: 3852
  # Bases that give no methylation: at read 1's 5' and 3' ends, then at read 2's. Or auto, or cohort.
  nOT: auto
  nOB: auto
  max_coverage: 1000
  strand_convention: auto

chemistry:
  # taps (also for 5-Base) or bisulfite (also for EM-seq). With auto, each sample's reads tell.
  name: auto
  # How often a methylated C reads as T, and an unmethylated one. With none, the rates of the controls that qc names,
  # or else the chemistry's usual ones.
  conversion_rate: null
  background_rate: null

calling:
  # The probability at which an allele passes.
  ml: 0.5
  variants_only: true
  cpgs_only: false
  # Write only SNVs.
  no_indels: false
  # Also write rejected candidates.
  all: false
  haploid: []
  # A VCF of SNVs and indels at which every sample is genotyped too, whatever its reads say.
  sites: null
  # Phase the heterozygous variants. The outputs that name haplotypes imply it.
  phase: false

training:
  trees: 400
  max_depth: 20
  min_leaf: 5
  # Each training sample is also thinned to these depths.
  depths: [1, 2, 4, 8, 12, 20, 30, 45]
  max_rows: 2000000
  seed: 1
  # Jobs that share the trees. The model is the same for any number.
  shards: 1

qc:
  # The spiked-in contigs that measure the conversion. Lambda is methylated in TAPS kits, and unmethylated in the others.
  methylated_control: null
  unmethylated_control: null

# Past one of these limits a sample gets a warning, and past one of the next it fails.
warn:
  # These two are for TAPS.
  min_conversion: 0.95
  max_background: 0.01
  min_depth: 10
  max_contamination: 0.03
  min_mapped: 0.8
  max_duplicates: 0.4
  max_lost_targets: 0.05
  # These three are for bisulfite and EM-seq.
  min_efficiency: 0.98
  max_over_conversion: 0.05
  max_escaped: 0.02

fail:
  min_conversion: 0.85
  max_background: 0.05
  min_depth: 3
  max_contamination: 0.1
  min_mapped: 0.5
  max_duplicates: 0.9
  max_lost_targets: 0.3
  min_efficiency: 0.95
  max_over_conversion: 0.15
  max_escaped: 0.1

outputs:
  # Any of merged, methylkit, bismark, bedgraph, bedmethyl, modkit, bigwig and cx.
  formats: []
  # Over 0, write a BED of where each sample has this many fragments.
  callable_depth: 0
  # Each sample's variants with reference blocks between them.
  gvcf: false
  # One VCF with all samples' genotypes. It implies gvcf.
  cohort_vcf: false
  # Counts for the whole cohort, as CpGs by samples.
  matrices: false
  # The same summed over regions, as name: file.bed
  regions: {}
  # β of the CpGs, and of those regions, as tensorQTL and QTLtools read it.
  qtl: false
  # CHG, CHH or both, for plants and neurons: the matrices and bigWigs are written for these too. It implies cx.
  contexts: []
  # Over 0, write this many of the features behind each passing variant.
  top_features: 0
  # Each haplotype's methylation at each CpG.
  haplotype_bed: false
  # The regions of allele-specific methylation, up to this q.
  asm: false
  asm_q: 0.05
  # The reads as a modBAM, with their methylation and haplotypes.
  bam: false
  # The fragments' patterns of methylation, as wgbstools' PAT.
  pat: false
  # The FASTA whose CpGs it numbers, such as that of an atlas. With none, the reference.
  pat_reference: null
  # A row for each fragment.
  per_read: false

evaluation:
  # name: file.bed
  strata: {}
