#!/bin/bash
# Train on four GPUs of each of two nodes: sbatch train.slurm --source mc/ --target night/ --out model.safetensors
# The folder of --out must be on a file system that all nodes share. A requeued job resumes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue

export GAMMABRIDGE_THREADS=$((SLURM_CPUS_PER_TASK / SLURM_GPUS_ON_NODE))
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29400" \
    --module -- gammabridge train --batch-size 2048 "$@"
