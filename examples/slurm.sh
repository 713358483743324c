#!/bin/bash
# Eight seeds that survive preemption and the time limit: sbatch examples/slurm.sh
#SBATCH --job-name=hopper
#SBATCH --array=0-7
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@60

# With --id the command is safe to run again: it starts the run, resumes it, or finds it finished.
srun rlkit train --config hopper.yaml steps=1e8 "seed=$SLURM_ARRAY_TASK_ID" \
    --id "hopper-$SLURM_ARRAY_JOB_ID-$SLURM_ARRAY_TASK_ID"
status=$?

# rlkit saves on the SIGUSR1 that comes a minute before the time limit, and exits 128 + 10.
if [ "$status" -eq 138 ]; then
    # One task has the array's own number as its SLURM_JOB_ID, and that would requeue them all.
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
