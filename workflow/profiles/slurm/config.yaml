# Tapwood on Slurm. docs/guides/run-on-a-cluster.md says how to add your partitions and account.
executor: slurm
# The most jobs, and the most GPUs, that are queued or running at once. With 0 GPUs, device auto asks for none.
jobs: 200
resources:
  gpu: 50
# A second try asks for twice the memory and time, and a third for three times.
retries: 2
# One bad sample does not hold up the others.
keep-going: true
rerun-incomplete: true
# Seconds for a shared file system to show what a node wrote.
latency-wait: 60
# The default solver is slow with thousands of jobs, and Slurm does the packing.
scheduler: greedy
# With sbatch --wrap, a shell would expand any $ in a sample's name or a path.
slurm-pass-command-as-script: true
