#!/usr/bin/env bash
# Starts a one-node Slurm from Debian's packages, runs a sweep, a search and a single run through it, and repeats
# each locally. Then it suspends, requeues and cancels a job.
# Needs root. Slurm runs in network, mount and process namespaces of its own, which end with this script.
#   sudo tests/cluster/slurm.sh [the tokexp command, with the extras slurm and optuna; default .venv/bin/tokexp]
set -euo pipefail
tokexp="$(realpath "${1:-$(dirname "$0")/../../.venv/bin/tokexp}")"

if [ -z "${INSIDE_NAMESPACES:-}" ]; then
  packages=(slurmctld slurmd slurm-client munge iproute2)
  if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
  fi
  work="$(mktemp -d)"
  trap 'rm -rf "$work"' EXIT
  INSIDE_NAMESPACES="$work" unshare --net --uts --pid --fork --mount-proc "$0" "$tokexp"
  exit
fi

cd "$INSIDE_NAMESPACES"
chmod 755 .
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # Slurm resolves no name on a machine whose only address is 127.0.0.1

export SLURM_CONF="$PWD/slurm.conf" TOKEXP_CACHE_DIR="$PWD/cache"
cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MaxArraySize=3
KillWait=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
JobCompType=jobcomp/filetxt
JobCompLoc=$PWD/jobs.txt
SlurmdParameters=config_overrides
NodeName=localhost CPUs=$(nproc)
PartitionName=main Nodes=localhost Default=YES
CONF
mkdir state spool
mungekey --create --keyfile munge.key
munged --force --key-file munge.key --socket "$PWD/munge.socket" --pid-file munged.pid --log-file munged.log \
  --seed-file munged.seed
slurmctld
slurmd
timeout 60 bash -c 'until [ "$(sinfo --noheader --format %T)" = idle ]; do sleep 1; done'

timeout 900 "$tokexp" -m vocab_size=512,1024 threads=1,2 hydra/launcher=submitit_slurm hydra.sweep.dir=sweep
timeout 60 bash -c 'until [ -z "$(squeue --noheader)" ]; do sleep 1; done'

requests="$(grep -o 'ProcCnt=[0-9]*' jobs.txt | sort | xargs)"
echo "CPUs that Slurm gave the jobs: $requests"
test "$requests" = "ProcCnt=1 ProcCnt=1 ProcCnt=2 ProcCnt=2"
"$tokexp" rerun sweep

# The first batch has more jobs than fit an array.
timeout 900 "$tokexp" -m hydra/sweeper=optuna hydra.sweeper.n_trials=5 'quantizer.tolerance=interval(0.01,0.1)' \
  vocab_size=512 wandb.mode=disabled hydra/launcher=submitit_slurm hydra.sweep.dir=search
"$tokexp" rerun search

timeout 900 "$tokexp" vocab_size=512 wandb.mode=disabled hydra/launcher=submitit_slurm hydra.run.dir=single
timeout 60 bash -c 'until [ -z "$(squeue --noheader)" ]; do sleep 1; done'
test "$(grep -c JobState=COMPLETED jobs.txt)" = 10
"$tokexp" rerun single

# A job that would run for long is suspended, requeued and cancelled. The command waits until the last of these.
timeout 900 "$tokexp" repeats=1000 threads=1 wandb.mode=disabled hydra/launcher=submitit_slurm hydra.run.dir=lost &
waiting=$!
timeout 300 bash -c 'until [ -e lost/job.log ]; do sleep 1; done'
job="$(squeue --noheader --format %i)"
scontrol suspend "$job"
sleep 15
scontrol resume "$job"
scontrol requeue "$job"
sleep 15
test "$(squeue --noheader --format %i)" = "$job"
kill -0 "$waiting"
scancel "$job"
wait "$waiting" || test $? = 1
grep "ended as CANCELLED" lost/failure.json
echo "All of it worked."
