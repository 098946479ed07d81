"""Decoding is held to Pillow, and resizing to transformers' processors, both bit for bit."""

import json
import struct
import subprocess

import numpy as np
import pytest

from core.image import pictures

UNSUPPORTED, FORMAT, LIMIT = 3, 6, 10
FILES = pictures.files()


@pytest.fixture(scope="module")
def decode(build):
    """decode(file) gives the pixels, or the status and the message."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([build / "tests/bin/image_driver"], **pipes) as driver:

        def ask(file, width=0, height=0, resample=0):
            driver.stdin.write(f"{len(file)} {width} {height} {resample}\n".encode() + file)
            driver.stdin.flush()
            status, rest = driver.stdout.readline().decode().split(" ", 1)
            if status != "0":
                return int(status), rest
            width, height = map(int, rest.split())
            pixels = driver.stdout.read(3 * width * height)
            return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)

        yield ask
    assert driver.returncode == 0


def refused(result, status, words):
    return isinstance(result, tuple) and result[0] == status and words in result[1]


def test_every_kind_of_file_gives_pillows_pixels(decode):
    wrong = [n for n, f in FILES.items() if not np.array_equal(decode(f), pictures.by_pillow(f))]
    assert wrong == []


def test_every_level_at_every_opacity_lies_over_white(decode):
    file = pictures.png(np.indices((256, 256), np.uint8).transpose(1, 2, 0))
    assert np.array_equal(decode(file), pictures.by_pillow(file))


def test_grey_of_16_bits_is_the_same_picture_as_grey_of_8(decode):
    """Pillow clips it to 255 instead, which leaves a white page."""
    grey = pictures.noise(37, 23, 1)
    assert np.array_equal(
        decode(pictures.png((grey.astype(int) * 257).astype(">u2"))), grey.repeat(3, 2)
    )


def test_resizing_gives_the_processors_bytes(decode):
    made = {
        str(case): pictures.digest(decode(pictures.png(pictures.noise(*case[:2], 3)), *case[2:]))
        for case in pictures.RESIZINGS
    }
    assert made == json.loads(pictures.RECORDED.read_text())
    assert refused(decode(FILES["png-RGB"], 8, 8, 0), UNSUPPORTED, '"resample" 0')
    assert refused(decode(FILES["png-RGB"], 9000, 9000, 3), LIMIT, "9000 by 9000")


@pytest.mark.parametrize(
    "name",
    ["png-turned-6", "jpeg-turned-6", "jpeg-progressive", "webp-turned-6", "webp-lossless"],
)
def test_a_file_that_is_cut_anywhere_is_an_error(decode, name):
    file = FILES[name]
    for length in [*range(12, len(file), 13), len(file) - 1]:
        assert refused(decode(file[:length]), FORMAT, "damaged or cut short"), length


def test_damage_inside_a_file_is_an_error(decode):
    for name, junk in ("png-RGB", b"x"), ("jpeg-RGB", b"\xff\xd9"), ("jpeg-restarts", b"\xff\xd6"):
        file = FILES[name]
        damaged = file[:-200] + junk + file[len(junk) - 200 :]
        assert refused(decode(damaged), FORMAT, "damaged or cut short"), name
    assert refused(
        decode(pictures.png(pictures.noise(8, 8, 3), size=(8, 9))), FORMAT, "Not enough image data"
    )
    assert refused(decode(pictures.png(pictures.noise(8, 8, 3), size=(0, 8))), FORMAT, "its size")
    assert refused(decode(b""), FORMAT, "empty")


def test_metadata_that_cannot_be_read_turns_nothing(decode):
    plain, tags = FILES["png-RGB"], pictures.exif(6)[6:]
    for content in [*(tags[:length] for length in range(34)), b"II*\0\xff\xff\xff\xff"]:
        file = plain[:33] + pictures.chunk(b"eXIf", content) + plain[33:]
        assert np.array_equal(decode(file), decode(plain))


def test_a_picture_past_the_limit_is_refused_by_its_header(decode):
    """None of these files has the pixels that it claims, which decoding would find."""
    jpeg = bytearray(FILES["jpeg-RGB"])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 8000, 8001)
    webp = bytearray(FILES["webp-lossy"])
    struct.pack_into("<HH", webp, 26, 8001, 8000)
    for file in pictures.png(pictures.noise(8, 8, 3), size=(8001, 8000)), bytes(jpeg), bytes(webp):
        assert refused(decode(file), LIMIT, "8001 by 8000 pixels, and the limit is 64 million")
    assert refused(
        decode(pictures.png(pictures.noise(8, 8, 3), size=(8000, 8000))), FORMAT, "damaged"
    )
    assert refused(
        decode(pictures.png(pictures.noise(8, 8, 3), size=(1, 65536))), LIMIT, "65535 on a side"
    )


def test_a_jpeg_of_endless_scans_is_refused(decode):
    file = pictures.save(pictures.picture("L").point(lambda _: 128), "JPEG", progressive=True)
    start = file.index(b"\xff\xda")
    scan = file[start : file.index(b"\xff\xc4", start)]
    scan = scan[:9] + b"\0" + scan[10:]  # all bits at once, so that it may be repeated
    assert refused(decode(file[:start] + scan * 101 + b"\xff\xd9"), LIMIT, "100 scans")


def test_another_format_is_named(decode):
    for kind in ("GIF", "BMP", "TIFF", "PDF"):
        assert refused(
            decode(pictures.save(pictures.picture("RGB"), kind)), UNSUPPORTED, f"is a {kind} file"
        )
    assert refused(decode(b"hello"), UNSUPPORTED, "Convert it to PNG, JPEG or WebP")
