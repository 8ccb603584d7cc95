#!/usr/bin/env bash
# Run ddp_poc.py, from the folder that holds it, on every GPU of a node or of several:
#
#     sbatch --nodelist=somagpu095 ddp_poc.sbatch
#     PYTHON=/opt/venv/bin/python LOADING=EAGER sbatch --nodes=2 ddp_poc.sbatch
#
#SBATCH --job-name=ddp_poc
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=10
#SBATCH --output=ddp_poc_%j.out
#SBATCH --error=ddp_poc_%j.err
set -euo pipefail

ranks=gpu
if [[ ${SIMULATE:-} == 1 || ${SIMULATE_BUG:-} == 1 ]]; then
    ranks=2
fi

step=()
rendezvous=(--standalone)
if ((SLURM_JOB_NUM_NODES > 1)); then
    step=(srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_ON_NODE" --gres="gpu:$SLURM_GPUS_ON_NODE")
    rendezvous=(--rdzv_backend=c10d --rdzv_id="$SLURM_JOB_ID" --rdzv_endpoint="$(hostname):$((20000 + SLURM_JOB_ID % 10000))")
fi

"${step[@]}" nvidia-smi || echo "nvidia-smi failed with exit code $?" >&2

# A TaskProlog overrides what the job was submitted with, so the loading mode is set inside the step.
"${step[@]}" env CUDA_MODULE_LOADING="${LOADING:-LAZY}" "${PYTHON:-python3}" -m torch.distributed.run \
    "${rendezvous[@]}" --nnodes="$SLURM_JOB_NUM_NODES" --nproc_per_node="$ranks" ddp_poc.py
