"""What the tests of `tutti import` and `tutti inspect` share."""

import h5py
import yaml


def stored(tutti, name="new.h5"):
    """Every dataset, with texts as lists of strings."""
    found = {}

    def add(path, item):
        if isinstance(item, h5py.Dataset):
            found[path] = item.asstr()[...].tolist() if h5py.check_string_dtype(item.dtype) else item[...]

    with h5py.File(tutti.folder / name, "r") as file:
        file.visititems(add)
    return found


def imported(tutti, *words, out="new.h5"):
    tutti("import", *words, "--out", out, "--overwrite").assert_done()
    return stored(tutti, out)


def assert_refused(tutti, words, *facts):
    before = sorted(tutti.folder.iterdir())
    tutti("import", *words, "--out", "refused.h5").assert_error(*facts)
    assert sorted(tutti.folder.iterdir()) == before


def section(result):
    """The `data:` section that ends a command's output."""
    text = result.assert_done().stdout
    return yaml.safe_load(text[text.index("\ndata:\n") :])["data"]
