#!/usr/bin/env bash
# Proves each way to install: the program trains on two ranks once the source and the build are gone.
set -euo pipefail

self=$(readlink -f "$0")
project=${self%/tests/install/prove.sh}

usage() {
  cat <<'END'
usage: tests/install/prove.sh [-DOPTION=VALUE]...

Clones the last commit from its file:// URL, builds it with these CMake options, and trains on two ranks:
  from a prefix, which is moved after installing;
  from the .deb, as a plain user in a minimal root that has only the package's dependencies;
  from a project that takes Tutti through FetchContent.
Needs root, for chroot. The package is never installed on this system.
END
}

refuse() {
  echo "prove.sh: error: $*" >&2
  exit 2
}

step() {
  echo "== $1"
  "${@:2}" >"$scratch/log" 2>&1 || { tail -n 40 "$scratch/log" >&2 && exit 1; }
}

# This system's release at its smallest, with the package and all that apt picks for it in /packages.
make_root() {
  local mirror
  # shellcheck disable=SC2016 # apt expands these.
  mirror=$(apt-get indextargets --format '$(LABEL) $(REPO_URI)' | awk 'NF == 2 && $1 ~ /^(Debian|Ubuntu)$/ && !n++ { print $2 }')
  unshare --mount debootstrap --variant=minbase "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" "$root" "$mirror" &&
    install -D -t "$root/packages" "$scratch"/tutti_*.deb "$project/tests/install/train.sh" &&
    apt-get install --download-only --no-install-recommends --yes -o Dir::Cache::archives="$root/packages" \
      -o Dir::State::status="$root/var/lib/dpkg/status" -o APT::Sandbox::User=root "$root"/packages/tutti_*.deb
}

# In namespaces of its own, so that no mount or process outlives the command.
in_root() {
  unshare --mount --net --pid --fork --kill-child "$self" --enter "$root" "$@"
}

enter() {
  ip link set lo up
  mount -t proc proc "$1/proc"
  mount --bind -o ro /sys "$1/sys"
  mount --rbind /dev "$1/dev"
  mount -t tmpfs tmpfs "$1/dev/shm"
  exec chroot "$1" env -i PATH=/usr/sbin:/usr/bin:/sbin HOME=/tmp DEBIAN_FRONTEND=noninteractive "${@:2}"
}

build_parent() {
  cmake -S "$project/tests/install/parent" -B "$scratch/parent" -G Ninja -DTUTTI_URL="file://$project" \
    -DTUTTI_COMMIT="$(git -C "$project" rev-parse HEAD)" "$@" &&
    cmake --build "$scratch/parent" --target parent
}

[[ ${1:-} != --enter ]] || enter "${@:2}"
for argument in "$@"; do
  case $argument in
    -D?*) ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
done
((EUID == 0)) || refuse "chroot and mount need root"
"$project/launch/install.sh" build deb clean-root

scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
clone=$scratch/clone root=$scratch/root
unset TUTTI TUTTI_CUDA_MODULE

step 'Cloning' git clone "file://$project" "$clone"
step 'Building, and packing the .deb' "$clone/launch/build.sh" "$@" package
step 'Installing to a prefix' cmake --install "$clone/build" --prefix "$scratch/first"
mv "$clone"/build/tutti_*.deb "$scratch"
mv "$scratch/first" "$scratch/moved"
rm -rf "$clone"
PATH=$scratch/moved/bin:$PATH "$project/tests/install/train.sh"

dpkg-deb --field "$scratch"/tutti_*.deb Depends Recommends | tee "$scratch/needs"
! grep -qiE 'cuda|cublas|cudnn|nccl|nvidia' "$scratch/needs" || { echo "The .deb needs NVIDIA's packages" >&2 && exit 1; }
step 'Making a minimal root' make_root
step 'Installing the .deb there' in_root sh -c 'apt-get install --yes --no-install-recommends /packages/*.deb'
in_root setpriv --reuid=nobody --regid=nogroup --clear-groups /packages/train.sh
step 'Removing the .deb' in_root sh -ec 'dpkg --purge tutti && ! find /usr -iname "*tutti*" | grep .'

step 'Building through FetchContent' build_parent "$@"
PATH=$scratch/moved/bin:$PATH "$project/tests/install/train.sh" mpirun -n 2 --oversubscribe --allow-run-as-root \
  "$scratch/parent/parent"
echo 'All three ways work.'
