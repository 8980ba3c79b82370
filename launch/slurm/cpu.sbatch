#!/usr/bin/env bash
# Trains on CPU nodes, one rank a socket, and requeues itself until the run has finished.
#
#   sbatch --nodes=4 --time=12:00:00 launch/slurm/cpu.sbatch RUN.yaml [--set KEY=VALUE]...
#   sbatch --array=0-5 --time=12:00:00 launch/slurm/cpu.sbatch FOLDER    # what `tutti sweep` wrote
#
#SBATCH --job-name=tutti
#SBATCH --output=tutti-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=USR1@180
#SBATCH --exclusive
#SBATCH --mem=0

# Load your site's modules here.

# Slurm runs a copy of this file, so ask where the original is. If you move it, write out the path of tutti-srun.
submitted=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o)
exec "$(dirname "${submitted%%.sbatch*}")/tutti-srun" cpu "$@"
