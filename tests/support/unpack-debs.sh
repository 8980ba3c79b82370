#!/usr/bin/env bash
# unpack-debs.sh FOLDER PACKAGE...: unpacks Debian's packages, and what they need that this system lacks, into a new
# folder. The system stays as it is.
set -euo pipefail

folder=$(realpath -m -- "$1")
[[ ! -e $folder ]] || exit 0

wanted=("${@:2}")
plan=$(LC_ALL=C apt-get --simulate install --no-install-recommends "${wanted[@]}")
mapfile -t packages < <({ printf '%s\n' "${wanted[@]}" && awk '$1 == "Inst" { print $2 }' <<<"$plan"; } | sort -u)

mkdir -p "${folder%/*}"
scratch=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "${packages[@]}"
for package in *.deb; do dpkg-deb --extract "$package" root; done
mv root "$folder"
