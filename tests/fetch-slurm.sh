#!/usr/bin/env bash
# Unpacks Debian's Slurm into a folder, for tests/integration/test_slurm.py. Installing it instead would start system
# daemons, and might replace a site's own Slurm.
set -euo pipefail

if (($# > 1)) || [[ ${1:-} == -* ]]; then
  echo 'usage: tests/fetch-slurm.sh [FOLDER]    (default: build/slurm)' >&2
  exit 2
fi
tests=$(dirname "$(readlink -f "$0")")
folder=${1:-$tests/../build/slurm}

"$tests/support/unpack-debs.sh" "$folder" slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge iproute2
# Installing would have made these links.
for daemon in "$folder"/usr/sbin/*-wlm; do [[ ! -e $daemon ]] || ln -sf "${daemon##*/}" "${daemon%-wlm}"; done
