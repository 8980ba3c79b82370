"""`tutti import images`, against Pillow."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from imports import assert_refused, imported, section


def picture(height=24, width=32):
    """Smooth, so that JPEG keeps it, and without symmetry."""
    coarse = np.random.default_rng(0).integers(40, 216, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def encoded(image, kind="png", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def assert_close(sample, image, tolerance):
    expected = np.atleast_3d(np.asarray(image, int)).transpose(2, 0, 1)
    assert sample.shape == expected.shape
    assert np.abs(sample - expected).max() <= tolerance


def test_every_kind_of_pixel(tutti):
    rgb = picture()
    files = {f"{mode}.png": encoded(rgb.convert(mode)) for mode in ("1", "L", "P", "RGB")}
    files |= {f"{mode}.JPG": encoded(rgb.convert(mode), "jpeg") for mode in ("L", "RGB", "CMYK")}
    files["progressive.jpeg"] = encoded(rgb, "jpeg", progressive=True)
    files["misnamed.jpg"] = encoded(rgb)
    files["clear-colour.png"] = encoded(rgb.convert("P"), transparency=rgb.convert("P").getpixel((0, 0)))
    for mode in ("RGB", "L"):
        clear = rgb.convert(mode)
        clear.putalpha(rgb.getchannel(0))
        files[f"alpha-{mode}.png"] = encoded(clear)
    for name, content in files.items():
        tutti.write(f"set/a/{name}", content)
    data = imported(tutti, "images", "set")
    grey = imported(tutti, "images", "set", "--channels", 1)["images"]
    assert sorted(data["files"]) == sorted(f"a/{name}" for name in files)
    for index, path in enumerate(data["files"]):
        image = Image.open(tutti.folder / "set" / path).convert("RGBA")
        expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        assert_close(data["images"][index], expected.convert("RGB"), 1)
        assert_close(grey[index], expected.convert("L"), 1)


def test_sixteen_bits(tutti):
    values = np.random.default_rng(0).integers(0, 65536, (5, 7), np.uint16)
    tutti.write("set/a/deep.png", encoded(Image.fromarray(values)))
    assert np.array_equal(imported(tutti, "images", "set", "--channels", 1)["images"][0, 0], values)
    rounded = np.round(values / 257)
    assert np.array_equal(imported(tutti, "images", "set", "--bits", 8, out="train.h5")["images"][0, 2], rounded)
    assert_refused(tutti, ["images", "set", "--like", "train.h5"], "deep.png", "--bits 8")
    assert np.array_equal(imported(tutti, "images", "set", "--like", "train.h5", "--bits", 8)["images"][0, 2], rounded)

    tutti.write("set/a/0-first.png", encoded(Image.new("L", (7, 5), 255)))
    assert np.array_equal(imported(tutti, "images", "set")["images"][:, 0], [np.full((5, 7), 65535), values])
    (tutti.folder / "set/a/deep.png").rename(tutti.folder / "set/a/deep.jpg")
    assert_refused(tutti, ["images", "set"], "deep.jpg", "--bits 16")


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_images_are_turned_upright(tutti, kind):
    for code in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = code
        tutti.write(f"set/a/{code}.{kind}", encoded(picture(24, 32) if code < 5 else picture(32, 24), kind, exif=exif))
    data = imported(tutti, "images", "set")
    assert len(data["files"]) == 8
    for sample, path in zip(data["images"], data["files"], strict=True):
        assert_close(sample, ImageOps.exif_transpose(Image.open(tutti.folder / "set" / path)), 1)


RESIZERS = {"crop": ImageOps.fit, "stretch": Image.Image.resize, "pad": ImageOps.pad}


@pytest.mark.parametrize("fit", RESIZERS)
def test_resizing(tutti, fit):
    noise = np.random.default_rng(0).integers(60, 196, (90, 270, 3), np.uint8)
    files = {
        "large.jpg": encoded(picture(1203, 1203), "jpeg", quality=95),
        "noise.png": encoded(Image.fromarray(noise)),
    }
    for name, content in (files | {"small.png": encoded(picture(10, 4)), "dot.png": encoded(picture(1, 1))}).items():
        tutti.write(f"set/a/{name}", content)
    data = imported(tutti, "images", "set", "--size", "20x24", "--fit", fit)
    for sample, path in zip(data["images"], data["files"], strict=True):
        assert_close(sample, RESIZERS[fit](Image.open(tutti.folder / "set" / path), (24, 20), Image.BICUBIC), 2)


def test_classes_strays_and_a_validation_folder(tutti):
    for index, path in enumerate(["train/cat/10.png", "train/cat/9.png", "train/dog/deep/1.png", "test/dog/1.png"]):
        tutti.write(f"pets/{path}", encoded(Image.new("L", (8 + index, 8), index)))
    for stray in (".DS_Store", "cat/._9.png", "cat/Thumbs.db", "cat/notes.txt", "__MACOSX/cat/1.png", ".git/1.png"):
        tutti.write(f"pets/train/{stray}", "stray")
    (tutti.folder / "pets/train/dog/deep/again").symlink_to("..")
    assert_refused(tutti, ["images", "pets"], "splits")
    assert_refused(tutti, ["images", "pets/train"], "10.png", "9.png", "--size")
    train = imported(tutti, "images", "pets/train", "--size", 6, out="train.h5")
    assert (train["images"][:, 0, 0, 0].tolist(), train["labels"].tolist()) == ([1, 0, 2], [0, 0, 1])
    test = imported(tutti, "images", "pets/test", "--like", "train.h5")
    assert (test["images"].shape, test["labels"].tolist(), test["classes"]) == ((1, 3, 6, 6), [1], ["cat", "dog"])
    assert "transpose" not in section(tutti("inspect", "train.h5"))["input"]
    tutti.write("pets/test/emu/1.png", encoded(picture()))
    assert_refused(tutti, ["images", "pets/test", "--like", "train.h5"], "emu")


JPEG = encoded(picture(), "jpeg", quality=95)
DAMAGED = {
    "cut.jpg": JPEG[:-100],
    "cut.png": encoded(picture())[:-100],
    "empty.png": b"",
    "huge.jpg": JPEG.replace(b"\x08\x00\x18\x00\x20", b"\x08\xf0\x00\xf0\x00"),
    "other.bmp": encoded(picture(), "bmp"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_image_is_refused_or_skipped(tutti, name):
    tutti.write(f"set/a/{name}", DAMAGED[name])
    tutti.write("set/b/good.jpg", JPEG)
    assert_refused(tutti, ["images", "set"], name, "--skip-damaged")
    data = imported(tutti, "images", "set", "--skip-damaged")
    assert (len(data["images"]), data["files"], data["labels"].tolist()) == (1, ["b/good.jpg"], [1])
