#!/usr/bin/env bash
# Installs the test tools that Debian lacks into build-tools, where tests/integration/conftest.py finds them.
set -euo pipefail
(($# == 0)) || { echo 'usage: tests/fetch-python-tools.sh' >&2 && exit 2; }
cd "$(dirname "$(readlink -f "$0")")/.."

# Without their dependencies: NumPy and protobuf must stay Debian's, which h5py and onnx were built against.
launch/python-env.sh build-tools --system-site-packages --no-deps --no-compile \
  absl-py==2.1.0 nvidia-cuda-cuobjdump==13.2.86 nvidia-cuda-nvdisasm==13.2.86 onnxruntime==1.20.1 tensorboard==2.20.0
