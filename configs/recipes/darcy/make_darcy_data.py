"""Fetches the small Darcy flow set of the NeuralOperator developers (MIT licence), and stores it as HDF5."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import h5py
import torch

# The wheel of 2.0.0, which has the model, no longer holds the data.
RELEASE = "neuraloperator==0.3.0"

with tempfile.TemporaryDirectory() as folder:
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", f"--dest={folder}", RELEASE]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
        for split in ("train", "test"):
            tensors = torch.load(wheel.extract(f"neuralop/datasets/data/darcy_{split}_16.pt", folder))
            with h5py.File(f"{split}.h5", "w") as file:
                file["permeability"], file["pressure"] = tensors["x"].numpy(), tensors["y"].numpy()
