"""Simulates local earthquakes on three-component seismometers, and writes them with SeisBench's own writer.

A P wave arrives mostly on the vertical, and a slower, lower and stronger S wave mostly on the horizontals. Each leaves
a decaying coda in coloured noise. These are not recordings.
"""

import subprocess
from os import environ
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import butter, sosfilt
from seisbench.data import WaveformDataWriter

RATE, SAMPLES, P_SPEED, S_SPEED = 100, 3001, 6.0, 3.5  # Hz, and km/s
CHUNKS = {"_train0": "train", "_train1": "train", "_dev": "dev"}
BUCKET = 1024
PICKS = "trace_p_arrival_sample", "trace_s_arrival_sample"
BANDS = {"noise": (0.5, 20), "P": (4, 16), "S": (2, 8)}
FILTERS = {name: butter(2, band, "bandpass", fs=RATE, output="sos") for name, band in BANDS.items()}
random = np.random.default_rng(0)


def shaking(band: str) -> Any:
    motion = sosfilt(FILTERS[band], random.normal(size=(3, SAMPLES)))
    return motion / motion.std()


def phase(name: str, arrival: int, amplitudes: Any) -> Any:
    seconds = np.maximum(np.arange(SAMPLES) - arrival, 0) / RATE
    envelope = (1 - np.exp(-seconds / 0.03)) * np.exp(-seconds / random.uniform(0.8, 3))
    return shaking(name) * envelope * np.asarray(amplitudes)[:, None]


def earthquake() -> tuple[Any, tuple[int, int]]:
    distance, strength = random.uniform(10, 90), 10 ** random.uniform(0.3, 1.3)
    p = random.integers(200, 1600)
    s = p + round(RATE * distance * (1 / S_SPEED - 1 / P_SPEED))
    waves = phase("P", p, [1, 0.4, 0.4]) + phase("S", s, [0.5, 1, 1]) * random.uniform(1, 3)
    return (shaking("noise") + strength * waves).astype(np.float32), (p, s)


for chunk, split in CHUNKS.items():
    with WaveformDataWriter(f"metadata{chunk}.csv", f"waveforms{chunk}.hdf5") as writer:
        writer.data_format = {"dimension_order": "CW", "component_order": "ZNE", "sampling_rate": RATE}
        writer.bucket_size = BUCKET
        for _ in range(BUCKET):
            waveform, picks = earthquake()
            writer.add_trace({"split": split, **dict(zip(PICKS, picks, strict=True))}, waveform)
    # Tutti reads the waveforms as they are, but no CSV.
    columns = f"--features={','.join(PICKS)}"
    command = [environ["TUTTI"], "import", "csv", f"metadata{chunk}.csv", columns, f"--out=picks{chunk}.h5"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
Path("chunks").write_text("\n".join(CHUNKS))
