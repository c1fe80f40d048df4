#!/bin/bash
# A Slurm job under one cap for all its nodes: sbatch slurm-job.sbatch 1.2kW ./solver input.dat
# Each compute node runs wattpace-node.service, so the job needs no privilege, only the token.
# The nodes are released when the job ends.
#SBATCH --nodes=4
#SBATCH --exclusive
set -euo pipefail

cap=$1
shift
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed 's|.*|https://&:8760|')

exec wattpace cluster --cap "$cap" --node "$nodes" --name "job-$SLURM_JOB_ID" \
    --token-file "${WATTPACE_NODE_TOKEN_FILE:-/etc/wattpace/nodes.token}" \
    ${WATTPACE_NODE_CA_FILE:+--ca-file "$WATTPACE_NODE_CA_FILE"} \
    --out "wattpace-$SLURM_JOB_ID" -- srun "$@"
