"""Seeded pictures, in the files that Pillow writes and in the kinds of PNG that it does not.

Run with a Python that has transformers and torchvision, it records what their image processors make
of them:  python -m core.image.pictures
"""

import hashlib
import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

RECORDED = Path(__file__).with_name("resized.json")
ORIENTATION = 0x0112
# Width and height before and after: up, down, one side, single pixels, and SmolVLM's and Qwen's.
SIZES = [
    (37, 23, 64, 96),
    (301, 203, 32, 64),
    (64, 48, 64, 17),
    (64, 48, 130, 48),
    (64, 48, 64, 48),
    (1, 1, 5, 4),
    (2, 900, 3, 1),
    (333, 250, 2048, 153),
    (1013, 77, 1024, 64),
]
RESIZINGS = [(*sizes, resample) for sizes in SIZES for resample in (1, 2, 3)]


def noise(width, height, channels):
    """It has black and white pixels, around which a sharp filter overshoots."""
    stream = hashlib.shake_128(b"noise").digest(width * height * channels)
    values = np.frombuffer(stream, np.uint8).astype(int).reshape(height, width, channels)
    return (values * 3 // 2 - 64).clip(0, 255).astype(np.uint8)


def picture(mode, width=37, height=23):
    if mode in ("P", "1"):
        return picture("RGB", width, height).convert(mode)
    return Image.frombytes(mode, (width, height), noise(width, height, len(mode)).tobytes())


def save(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags.update({0x010F: "A camera's maker", ORIENTATION: orientation})
    return tags.tobytes()


def chunk(kind, content):
    checksum = zlib.crc32(kind + content)
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)


def png(samples, interlaced=False, size=None):
    """From an array of rows, columns and channels, of bytes or of big-endian 16 bits."""
    height, width, channels = samples.shape
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*adam7, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    rows = [b"\0" + row.tobytes() for y, x, dy, dx in passes for row in samples[y::dy, x::dx]]
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = (*(size or (width, height)), 8 * samples.itemsize, colour, 0, 0, interlaced)
    chunks = chunk(b"IHDR", struct.pack(">IIBBBBB", *header))
    chunks += chunk(b"IDAT", zlib.compress(b"".join(rows))) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def files():
    """Whole files, by name."""
    rgb, rgba = picture("RGB"), picture("RGBA")
    made = {f"png-{mode}": save(picture(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB")}
    made |= {f"jpeg-{mode}": save(picture(mode), "JPEG") for mode in ("L", "RGB", "CMYK")}
    made |= {f"jpeg-chroma-{n}": save(rgb, "JPEG", subsampling=n) for n in (0, 1)}
    made |= {f"png-16-bits-{n}": png(noise(37, 23, 2 * n).view(">u2")) for n in (2, 3, 4)}
    animated = {"save_all": True, "append_images": [ImageOps.flip(rgba)]}
    inset = ImageOps.expand(rgba, 6)
    xmp = b'<rdf:Description tiff:Orientation="6"/>'
    plain = made["png-RGB"]
    made |= {
        "png-RGBA": save(rgba, "PNG"),
        "png-palette-of-2-bits": save(rgb.quantize(4), "PNG", bits=2),
        "png-palette-with-alpha": save(rgba.quantize(50), "PNG"),
        "png-colour-key": save(rgb, "PNG", transparency=rgb.getpixel((3, 3))),
        "png-grey-key": save(picture("L"), "PNG", transparency=0),
        "png-interlaced": png(noise(37, 23, 4), interlaced=True),
        "png-animated": save(rgba, "PNG", **animated),
        "png-gamma": plain[:33] + chunk(b"gAMA", struct.pack(">I", 100000)) + plain[33:],
        "png-exif-last": plain[:-12] + chunk(b"eXIf", exif(8)[6:]) + plain[-12:],
        "png-xmp": plain[:33] + chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp) + plain[33:],
        "jpeg-progressive": save(rgb, "JPEG", progressive=True),
        "jpeg-stored-as-rgb": save(rgb, "JPEG", keep_rgb=True),
        "jpeg-restarts": save(rgb, "JPEG", restart_marker_blocks=1),
        "jpeg-two-pictures": save(rgb, "MPO", save_all=True, append_images=[ImageOps.flip(rgb)]),
        "jpeg-video-behind": made["jpeg-RGB"] + b"\0\0\0\x18ftypmp42" * 9,
        "jpeg-padded": made["jpeg-RGB"][:-2] + bytes(40) + b"\xff\xd9",
        "jpeg-xmp": save(rgb, "JPEG", xmp=xmp),
        "jpeg-exif-over-xmp": save(rgb, "JPEG", xmp=xmp, exif=exif(1)),
        "jpeg-big-endian-exif": save(rgb, "JPEG", exif=exif(6, ">")),
        "webp-lossy": save(rgb, "WEBP"),
        "webp-lossy-alpha": save(rgba, "WEBP"),
        "webp-lossless": save(rgba, "WEBP", lossless=True),
        "webp-animated": save(inset, "WEBP", save_all=True, append_images=[ImageOps.flip(inset)]),
        "webp-xmp": save(rgb, "WEBP", xmp=xmp),
    }
    for kind in ("PNG", "JPEG", "WEBP"):
        made |= {f"{kind.lower()}-turned-{n}": save(rgb, kind, exif=exif(n)) for n in range(1, 10)}
    return made


def upright(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file)))


def by_pillow(file):
    """What transformers' processors ask of Pillow."""
    image = upright(file).convert("RGBA")
    white = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(white, image).convert("RGB"))


def digest(pixels):
    return hashlib.sha256(np.ascontiguousarray(pixels)).hexdigest()[:16]


def record():
    from transformers import Gemma4ImageProcessor, Qwen2VLImageProcessor, SmolVLMImageProcessor
    from transformers.image_processing_backends import TorchvisionBackend
    from transformers.image_utils import SizeDict

    processors = [SmolVLMImageProcessor(), Qwen2VLImageProcessor(), Gemma4ImageProcessor()]
    for name, file in files().items():
        for processor in processors:
            theirs = processor.process_image(upright(file), do_convert_rgb=True).permute(1, 2, 0)
            assert np.array_equal(theirs, by_pillow(file)), name
    digests = {}
    for case in RESIZINGS:
        image = processors[0].process_image(picture("RGB", *case[:2]))
        size = SizeDict(width=case[2], height=case[3])
        results = [TorchvisionBackend.resize(each, image, size, case[4]) for each in processors]
        [digests[str(case)]] = {digest(each.permute(1, 2, 0).numpy()) for each in results}
    RECORDED.write_text(json.dumps(digests, indent=0) + "\n")


if __name__ == "__main__":
    record()
