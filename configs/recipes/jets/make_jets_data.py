"""Simulates light, charm and bottom jets as a table of jets and ragged rows of tracks. This is a toy.

A heavy hadron flies for an exponential time before it decays, so its tracks miss the collision point. The detector
smears each impact parameter, most for slow tracks.
"""

from typing import Any

import h5py
import numpy as np

JET = np.dtype([("pt", "f4"), ("flavour", "i4")])
TRACK = np.dtype([*((name, "f4") for name in ("log_pt", "deta", "dphi", "d0_sig", "z0_sig")), ("origin", "i4")])
PROMPT, FROM_C, FROM_B = range(3)
DECAY_CHAINS = [[], [FROM_C], [FROM_B, FROM_C]]  # of light, charm and bottom jets
# Mass in GeV, c times lifetime in mm, and the mean number of tracks beyond the first.
HADRONS = {FROM_C: (1.9, 0.2, 1.3), FROM_B: (5.3, 0.46, 1.7)}
random = np.random.default_rng(0)


def tracks(count: int, origin: int, pt: float, spread: float, flight: float) -> Any:
    momenta = 0.5 + pt * random.dirichlet(np.ones(count))
    angles = random.normal(0, spread, (2, count))
    resolution = np.hypot(0.012, 0.08 / momenta)
    smearing = resolution * np.where(random.random(count) < 0.05, 4, 1)  # A few tracks are badly measured.
    significance = (flight * angles + random.normal(0, smearing, (2, count))) / resolution
    rows = np.empty(count, TRACK)
    rows["log_pt"], rows["origin"] = np.log(momenta), origin
    rows["deta"], rows["dphi"] = angles
    # Signed so that a decay ahead of the collision is positive, and with the long tail compressed.
    rows["z0_sig"], rows["d0_sig"] = np.arcsinh(significance * np.sign(angles))
    return rows


def jet(pt: float, flavour: int) -> Any:
    chain, flight = DECAY_CHAINS[flavour], 0.0
    parts = [tracks(2 + random.poisson(6 - 2 * len(chain)), PROMPT, pt * (0.3 if chain else 0.6), 0.1, 0)]
    for origin in chain:
        mass, lifetime, more_tracks = HADRONS[origin]
        boost = 0.6 * pt / len(chain) / mass
        flight += random.exponential(boost * lifetime)
        count = 1 + random.poisson(more_tracks)
        parts.append(tracks(count, origin, 0.3 * pt / len(chain), min(1 / boost, 0.2), flight))
    return np.sort(np.concatenate(parts), order="log_pt")[::-1].copy()


for split, count in (("train", 20_000), ("validation", 5_000)):
    jets = np.empty(count, JET)
    jets["pt"], jets["flavour"] = 20 + random.exponential(40, count), random.integers(3, size=count)
    with h5py.File(f"{split}.h5", "w") as file:
        file["jets"] = jets
        ragged = np.fromiter((jet(*row) for row in jets.tolist()), object)
        file.create_dataset("tracks", data=ragged, dtype=h5py.vlen_dtype(TRACK))
