#!/usr/bin/env bash
# Makes a Python with the given packages in a folder, unless it has just those already.
set -euo pipefail

if (($# < 2)) || [[ $1 == -* ]]; then
  echo 'usage: launch/python-env.sh FOLDER [--system-site-packages | --conda PROGRAM] [--PIP-FLAG]... PACKAGE...' >&2
  exit 2
fi
folder=$1 conda='' venv_flags=() flags=() packages=()
while shift && (($#)); do
  case $1 in
    --conda) conda=$2 && shift ;;
    --system-site-packages) venv_flags+=("$1") ;;
    -*) flags+=("$1") ;;
    *) packages+=("$1") ;;
  esac
done

# A virtual environment breaks when the system's Python is upgraded.
stamp=${packages[*]}
[[ $conda ]] || stamp="$(/usr/bin/python3 --version) $stamp"
[[ $(cat "$folder/installed" 2>/dev/null) != "$stamp" ]] || exit 0

if [[ $conda ]]; then
  rm -rf "$folder"
  "$conda" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "${packages[@]}"
else
  "$(dirname "$(readlink -f "$0")")/install.sh" venv
  /usr/bin/python3 -m venv --clear "${venv_flags[@]}" "$folder"
  "$folder/bin/python" -m pip install --quiet "${flags[@]}" "${packages[@]}"
fi
echo "$stamp" >"$folder/installed"
