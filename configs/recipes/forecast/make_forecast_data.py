"""Simulates the shallow-water equations on the rotating Earth, and writes a netCDF file for each month.

Each file is one day of hourly fields, from a random state of its own. This is not weather data.
"""

import numpy as np
import torch
import xarray
from torch_harmonics.examples import ShallowWaterSolver

ROWS, COLUMNS, MODES = 32, 64, 11
HOURS, STEPS_AN_HOUR = 24, 6
UNITS = {"z": "m2 s-2", "vo": "s-1", "d": "s-1"}  # geopotential, vorticity and divergence, by ERA5's names

torch.manual_seed(0)
solver = ShallowWaterSolver(ROWS, COLUMNS, 3600 / STEPS_AN_HOUR, lmax=MODES, mmax=MODES, grid="equiangular")
grid = {
    "lat": ("lat", np.linspace(90, -90, ROWS), {"units": "degrees_north"}),
    "lon": ("lon", np.arange(COLUMNS) * 360 / COLUMNS, {"units": "degrees_east"}),
}
for month in np.arange("2000-01", "2002-05", dtype="datetime64[M]"):
    states = [solver.random_initial_condition(mach=2.0)]
    while len(states) < HOURS:
        states.append(solver.timestep(states[-1], STEPS_AN_HOUR))
    fields = solver.spec2grid(torch.stack(states)).float().numpy()
    variables = {
        name: (("time", "lat", "lon"), fields[:, index], {"units": units})
        for index, (name, units) in enumerate(UNITS.items())
    }
    times = month.astype("datetime64[ns]") + np.arange(HOURS) * np.timedelta64(1, "h")
    dataset = xarray.Dataset(variables, grid | {"time": times}, {"source": "shallow-water simulation"})
    dataset.to_netcdf(f"{month}.nc", encoding={name: {"zlib": True} for name in UNITS})
