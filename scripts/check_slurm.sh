#!/usr/bin/env bash
# Start a one-node Slurm with two stand-in GPUs, run the demo through it in conda environments, check what each job
# asked for, and stop it. Usage: check_slurm.sh NEW_FOLDER [SNAKEMAKE OPTIONS]
#
# It needs root, tapwood and conda on the PATH, and Debian's slurmctld, slurmd, slurm-client and munge. The daemons run
# in namespaces of their own: they reach no network, leave the machine's Slurm configuration alone, and end with it.
set -euo pipefail

fail() {
    echo "check_slurm: $*" >&2
    exit 1
}

start_slurm() {
    hostname node
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo # without an address besides 127.0.0.1, Slurm resolves no names
    mkdir -p "$slurm"/{etc,state,spool,failed}
    echo "127.0.0.1 localhost node" >"$slurm/hosts"
    mount --bind "$slurm/hosts" /etc/hosts
    mount --bind "$slurm/etc" /etc/slurm # the plugin's inner srun looks nowhere else
    mount -t tmpfs -o mode=755 none /run
    mkdir /run/munge
    mknod /run/gpu0 c 1 3
    mknod /run/gpu1 c 1 3
    echo "Name=gpu Type=fake File=/run/gpu[0-1]" >/etc/slurm/gres.conf
    cat >/etc/slurm/slurm.conf <<END
ClusterName=check
SlurmctldHost=node(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
StateSaveLocation=$slurm/state
SlurmdSpoolDir=$slurm/spool
SlurmctldLogFile=$slurm/slurmctld.log
SlurmdLogFile=$slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog=/etc/slurm/fail_once
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MinJobAge=86400
GresTypes=gpu
NodeName=node NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:fake:2
PartitionName=cpu Nodes=node Default=YES State=UP
PartitionName=gpu Nodes=node State=UP
END
    # The first try of one lone job and of one group fails, to show what a retry asks for.
    cat >/etc/slurm/fail_once <<END
#!/bin/sh
case "\$(squeue --noheader --jobs "\$SLURM_JOB_ID" --format %k)" in
*evaluate*) ! mkdir "$slurm/failed/evaluate" 2>/dev/null ;;
*device_score*) ! mkdir "$slurm/failed/group" 2>/dev/null ;;
esac
END
    chmod +x /etc/slurm/fail_once
    mungekey --create --keyfile /run/munge/key
    munged --force --key-file /run/munge/key --log-file "$slurm/munged.log" --seed-file /run/munge/seed
    slurmctld
    slurmd
    for _ in $(seq 60); do
        [[ $(sinfo --noheader --partition cpu --format %t) == idle ]] && return
        sleep 1
    done
    fail "the node did not come up; see the logs in $slurm"
}

# A line for each job: its rules, state, partition, memory in MB, GPUs and cores.
list_jobs() {
    scontrol --oneliner show jobs | awk '{
        delete job
        for (i = 1; i <= NF; i++) { split($i, pair, "="); job[pair[1]] = pair[2] }
        rules = job["Comment"]; sub(/^rule_/, "", rules); sub(/_wildcards.*/, "", rules)
        memory = job["MinMemoryNode"] * (job["MinMemoryNode"] ~ /G$/ ? 1024 : 1)
        gpus = job["TresPerJob"]; sub(/.*:/, "", gpus)
        print rules, job["JobState"], job["Partition"], memory, gpus + 0, job["NumCPUs"]
    }'
}

expect() {
    [[ $2 == "$3" ]] || fail "$1: expected '$3', found '$2'"
    echo "ok: $1: $2"
}

check_jobs() {
    sort "$folder/jobs.txt" | uniq -c
    done_jobs() { awk "\$2 == \"COMPLETED\" && ($1) { print \$1 }" "$folder/jobs.txt" | sort | xargs; }
    # The control's features, at its own depth and thinned, come before training. The others are each called in one job.
    local on_gpu="align aligner_index calibrate call call call device_score features features observe observe observe observe train"
    expect "jobs that asked for one GPU" "$(done_jobs '$5 == 1')" "$on_gpu"
    expect "jobs in the GPU partition" "$(done_jobs '$3 == "gpu"')" "$on_gpu"
    expect "jobs that asked for more" "$(done_jobs '$5 > 1')" ""
    expect "jobs that asked for 8 cores" "$(done_jobs '$6 == 8')" "align aligner_index call call call observe observe observe observe"
    local of_cohort="align aligner_index cohort_shard cohort_shard cohort_vcf compare"
    expect "jobs of FASTQ files and the cohort" "$(done_jobs '$1 ~ /^(align|cohort|compare)/')" "$of_cohort"
    expect "the statuses" "$(cut -f 2 "$folder/results/status.tsv" | xargs)" "status pass pass pass pass fail"
    expect "where the shards were parsed" "$(grep -h 'running on' "$folder"/logs/parse/* | sort -u)" "tapwood: running on the CPU"
    for rules in evaluate device_score; do
        expect "memory of the second try of $rules over the first's" \
            "$(awk -v rules=$rules '$1 == rules { mb[++n] = $4 } END { printf "%.1f", mb[2] / mb[1] }' "$folder/jobs.txt")" 2.0
    done
    expect "genotype F1 of the control over 0.95" "$(python3 -c 'import json, sys
print(json.load(sys.stdin)["snv"]["genotype"]["f1"] > 0.95)' <"$folder/results/evaluation/control.json")" True
    # The sample repeat is the patient again, and comes as FASTQ files.
    expect "concordance over 0.95 of the calls from FASTQ files with those from a BAM" \
        "$(awk '$1 == "patient" && $2 == "repeat" { print ($4 > 0.95) }' "$folder/results/cohort/relatedness.tsv")" 1
}

(($#)) || fail "name a new folder to work in"
folder=$(realpath -m "$1")
slurm=$folder/slurm
shift
run=(tapwood run --directory "$folder" --config shards=2 "outputs={cohort_vcf: true}" --sdm conda)

if (($$ != 1)); then
    ((EUID == 0)) || fail "only root can make the namespaces"
    for program in tapwood conda slurmctld slurmd sbatch munged unshare ip; do
        command -v $program >/dev/null || fail "$program is not on the PATH"
    done
    tapwood init "$folder" >/dev/null
    "${run[@]}" --conda-create-envs-only "$@" # while there is a network
    exec unshare --net --mount --uts --pid --mount-proc --kill-child bash "$0" "$folder" "$@"
fi

start_slurm
cat >"$folder/site.yaml" <<END
# This Slurm keeps no accounts.
slurm-no-account: true
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 3
seconds-between-status-checks: 3
default-resources:
  slurm_partition: cpu
set-resources:
  features: &gpu
    slurm_partition: gpu
  score: *gpu
  train: *gpu
  calibrate: *gpu
  call: *gpu
  observe: *gpu
  aligner_index: *gpu
  align: *gpu
END
"${run[@]}" --slurm --profile "$folder/site.yaml" "$@"
list_jobs >"$folder/jobs.txt"
# A sample that cannot finish must not cost the others their report.
printf '@read\nACGT\n' >"$folder/broken.fastq"
printf 'broken\t\t\tbroken.fastq\n' >>"$folder/config/samples.tsv"
"${run[@]}" --slurm --profile "$folder/site.yaml" --retries 0 "$@" && fail "a truncated FASTQ file was taken"
check_jobs
scontrol shutdown
echo "All is well, after ${SECONDS}s."
