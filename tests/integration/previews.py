"""Runs `tutti preview` on a data section."""

import h5py


def write_arrays(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values


def data_of(names, **keys):
    """Reads these datasets of a.h5 as fields of the same names."""
    fields = {name: {"dataset": name} for name in names}
    return {"train": "a.h5", "fields": fields, "batch_size": 4, "shuffle": False} | keys


def attempt_preview(tutti, data, *flags, out="samples.h5", **sections):
    tutti.write_job({"data": data} | sections)
    return tutti("preview", "job.yaml", "--out", out, "--overwrite", *flags)


def preview(tutti, data, *flags, **sections):
    attempt_preview(tutti, data, *flags, **sections).assert_done()
    with h5py.File(tutti.folder / "samples.h5") as file:
        return {name: dataset[()] for name, dataset in file.items()}
