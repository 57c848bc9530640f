#!/bin/bash
# One model on two machines with four GPUs each. Submit it from a folder that all the machines share:
#   sbatch configs/trainer/slurm.sbatch --config experts/ncnc.yaml --data.source ogbl-collab
# To go on after the time limit, submit it again with --ckpt_path last.
#SBATCH --job-name=link-moe
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
set -euo pipefail

export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 link-moe fit --config configs/trainer/gpu.yaml \
    --trainer.num_nodes "$SLURM_NNODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" "$@"
