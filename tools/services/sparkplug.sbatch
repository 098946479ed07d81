#!/usr/bin/env bash
# One model on all the nodes of a Slurm job: the first runs the command, and the others a worker.
#   sbatch --nodes=2 sparkplug.sbatch MODEL run -p "Name three rivers."
# The model and the folder of submission must be on a file system that the nodes share.
# With SCHEME=rdma in the environment, the links use RDMA.
#SBATCH --job-name=sparkplug
#SBATCH --nodes=2
#SBATCH --exclusive
set -euo pipefail

model=$1
shift
scheme=${SCHEME:-tcp}
folder=$(mktemp -d "$PWD/sparkplug-$SLURM_JOB_ID.XXXXXX")
steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; wait; rm -r "$folder"' EXIT
sparkplug keygen --key-file "$folder/key" >/dev/null

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
for node in "${nodes[@]:1}"; do
    # Port 0 is any free one. The worker prints its address once it listens.
    srun --nodes=1 --ntasks=1 --nodelist="$node" --unbuffered \
        sparkplug worker --listen "$scheme://${LISTEN:-0.0.0.0}:0" --key-file "$folder/key" \
        -m "$model" >"$folder/$node" &
    steps+=($!)
done

workers=""
for index in "${!steps[@]}"; do
    node=${nodes[index + 1]}
    until [[ -s $folder/$node ]]; do
        kill -0 "${steps[index]}"
        sleep 1
    done
    address=$(<"$folder/$node")
    workers+="$scheme://$node:${address##*:},"
done

sparkplug "$@" -m "$model" --rpc "$workers" --key-file "$folder/key"
