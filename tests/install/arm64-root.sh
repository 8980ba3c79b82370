#!/usr/bin/env bash
# Unpacks the arm64 builds of Tutti's libraries, a cross compiler and QEMU into FOLDER. Installs nothing on this system.
set -euo pipefail

[[ $# == 1 && $1 != -* ]] || { echo 'usage: tests/install/arm64-root.sh FOLDER' >&2 && exit 2; }
project=$(dirname "$(readlink -f "$0")")/../..
mkdir -p "$1"
root=$(realpath "$1")

# unpack ARCHITECTURE PACKAGE... fetches the packages, and all they need that is missing here, with its own apt state.
unpack() {
  local state=$root/apt/$1 file
  local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o APT::Sandbox::User="$(id -un)"
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
  mkdir -p "$state"/{lists,archives}/partial
  if [[ $1 == arm64 ]]; then touch "$state/status"; else cp /var/lib/dpkg/status "$state"; fi
  "${apt[@]}" update || echo 'arm64-root.sh: apt-get update failed; trying the package lists at hand' >&2
  "${apt[@]}" install --download-only --no-install-recommends --reinstall --yes "${@:2}"
  for file in "$state"/archives/*.deb; do dpkg -x "$file" "$root"; done
}

mapfile -t libraries < <("$project/launch/install.sh" --list build | grep -e '-dev$')
unpack arm64 "${libraries[@]}"
# Last, since arm64's own compiler has files of the same names.
unpack "$(dpkg --print-architecture)" g++-aarch64-linux-gnu qemu-user-static

# Absolute links would lead out of the folder.
find "$root" -type l -lname '/*' ! -lname "$root/*" -print0 | while IFS= read -rd '' link; do
  ln -sfn "$root$(readlink "$link")" "$link"
done
