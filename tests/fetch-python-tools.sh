#!/usr/bin/env bash
# Installs the test tools that Debian lacks into build-tools, where tests/integration/conftest.py finds them.
set -euo pipefail

if (($#)); then
  echo 'usage: tests/fetch-python-tools.sh' >&2
  exit 2
fi
root=$(dirname "$(dirname "$(readlink -f "$0")")")
venv=$root/build-tools

# Without their dependencies: NumPy and protobuf must stay Debian's, which h5py and onnx were built against.
tools=(absl-py==2.1.0 nvidia-cuda-cuobjdump==13.2.86 nvidia-cuda-nvdisasm==13.2.86 onnxruntime==1.20.1 tensorboard==2.20.0)
stamp="$(/usr/bin/python3 --version) ${tools[*]}"
[[ $(cat "$venv/installed" 2>/dev/null) != "$stamp" ]] || exit 0

"$root/launch/install.sh" venv
/usr/bin/python3 -m venv --clear --system-site-packages "$venv"
"$venv/bin/python" -m pip install --quiet --no-deps --no-compile "${tools[@]}"
echo "$stamp" >"$venv/installed"
