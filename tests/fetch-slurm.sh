#!/usr/bin/env bash
# Unpacks Debian's Slurm into a folder, for tests/integration/test_slurm.py. Installing it instead would start system
# daemons, and might replace a site's own Slurm.
set -euo pipefail

if (($# > 1)) || [[ ${1:-} == -* ]]; then
  echo 'usage: tests/fetch-slurm.sh [FOLDER]    (default: build/slurm)' >&2
  exit 2
fi
folder=$(realpath -m -- "${1:-$(dirname "$(readlink -f "$0")")/../build/slurm}")
[[ ! -e $folder ]] || exit 0

wanted=(slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge iproute2)
plan=$(LC_ALL=C apt-get --simulate install --no-install-recommends "${wanted[@]}")
mapfile -t packages < <({ printf '%s\n' "${wanted[@]}" && awk '$1 == "Inst" { print $2 }' <<<"$plan"; } | sort -u)

mkdir -p "${folder%/*}"
scratch=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "${packages[@]}"
for package in *.deb; do dpkg-deb --extract "$package" root; done
# Installing would have made these links.
for daemon in root/usr/sbin/*-wlm; do [[ ! -e $daemon ]] || ln -sf "${daemon##*/}" "${daemon%-wlm}"; done
mv root "$folder"
