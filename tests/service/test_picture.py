import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from passerby.errors import DamagedPicture, EmptyPicture, InvalidRequest, LimitExceeded, UnsupportedFormat
from passerby.vision.picture import EncodedPicture, open_picture
from tests.pictures import astronaut, encode

PIXELS = astronaut()[:256, 64:384]


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(PIXELS, format, exif=exif) if format != "TIFF" else saved(Image.fromarray(PIXELS), format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    picture = EncodedPicture(data)
    assert picture.size_wh == ((256, 320) if orientation > 4 else (320, 256))
    assert difference(picture.pixels(), expected) < 1
    assert difference(open_picture(Image.open(io.BytesIO(data))).pixels(), expected) < 1


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("PNG", "P", {}),
        ("PNG", "RGBA", {}),
        ("BMP", "RGB", {}),
        ("GIF", "P", {}),
        ("TIFF", "CMYK", {"compression": "tiff_lzw"}),
        ("WEBP", "RGBA", {}),
    ],
)
def test_colour_modes(format, mode, options):
    image = Image.fromarray(PIXELS).quantize() if mode == "P" else Image.fromarray(PIXELS).convert(mode)
    assert difference(EncodedPicture(saved(image, format, **options)).pixels(), PIXELS) < 5


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("gain", [257, 16, 4])
def test_16_bit_grey_keeps_its_tones(format, gain):
    data = saved(Image.fromarray(PIXELS[..., 1].astype(np.uint16) * gain), format)
    assert difference(EncodedPicture(data).pixels(), PIXELS[..., [1, 1, 1]]) == 0


def test_a_16_bit_tiff_where_white_is_zero():
    data = saved(Image.fromarray(~(PIXELS[..., 1].astype(np.uint16) * 257)), "TIFF")
    data = data.replace(struct.pack("<HHIH", 262, 3, 1, 1), struct.pack("<HHIH", 262, 3, 1, 0))
    assert difference(EncodedPicture(data).pixels(), PIXELS[..., [1, 1, 1]]) == 0


def chunk(name, content):
    return struct.pack(">I4s", len(content), name) + content + struct.pack(">I", zlib.crc32(name + content))


def test_a_png_whose_stream_ends_early_is_refused():
    def png(rows):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 30, 20, 8, 0, 0, 0, 0))
        return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(31 * rows))) + chunk(b"IEND", b"")

    assert EncodedPicture(png(20)).pixels().shape == (20, 30, 3)
    with pytest.raises(DamagedPicture, match="last row"):
        EncodedPicture(png(19)).pixels()


def test_png_orientation_after_the_pixels():
    exif, data = Image.Exif(), encode(PIXELS, "PNG")
    exif[0x0112] = 3
    data = data[:-12] + chunk(b"eXIf", exif.tobytes()[6:]) + data[-12:]
    assert difference(EncodedPicture(data).pixels(), PIXELS[::-1, ::-1]) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_unreadable_exif_is_ignored(format, exif):
    assert difference(EncodedPicture(encode(PIXELS, format, exif=exif)).pixels(), PIXELS) < 5


@pytest.mark.parametrize("pixels", [PIXELS, np.full_like(PIXELS, 128)], ids=["photo", "grey"])
def test_stray_bytes_are_accepted(pixels):
    data = encode(pixels)
    for variant in (data + b"\0" * 64, data[:-2] + b"\1" * 40 + data[-2:], data[:20] + b"\1\2\3" + data[20:]):
        assert difference(EncodedPicture(variant).pixels(), EncodedPicture(data).pixels()) < 1


def test_a_large_jpeg_decodes_small_only_where_that_is_exact():
    assert EncodedPicture(encode(PIXELS)).pixels(0.2).shape == (64, 80, 3)
    assert EncodedPicture(encode(PIXELS[:255])).pixels(0.2).shape == (255, 320, 3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.97])
def test_a_cut_file_is_never_a_picture(format, share):
    data = encode(PIXELS, format)
    with pytest.raises(InvalidRequest, match="cut short"):
        EncodedPicture(data[: int(share * len(data))]).pixels()


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_cut_jpeg_with_an_end_marker_added_is_refused(mode):
    data = saved(Image.fromarray(PIXELS).convert(mode), "JPEG")
    for variant in (data, data.replace(b"\xff\xdb", b"\1\2\3\xff\xdb", 1)):
        with pytest.raises(DamagedPicture):
            EncodedPicture(variant[: len(data) // 2] + b"\xff\xd9").pixels()


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"", EmptyPicture),
        (b"hello", UnsupportedFormat),
        (b"\0\0\0\x18ftypmp42" + bytes(100), UnsupportedFormat),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 10 10\n", UnsupportedFormat),
        (encode(PIXELS, "PPM"), UnsupportedFormat),
        (saved(Image.new("1", (10_000, 9000)), "PNG"), LimitExceeded),
        (saved(Image.new("1", (20_000, 20_000)), "PNG"), LimitExceeded),
        (saved(Image.new("1", (1, 70_000)), "PNG"), LimitExceeded),
    ],
    ids=["empty", "text", "video", "postscript", "ppm", "large", "bomb", "thin"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_refused_from_the_header(data, error):
    with pytest.raises(error):
        EncodedPicture(data)


@pytest.mark.parametrize("source", [PIXELS[..., 0], PIXELS / 255, PIXELS[:0], None])
def test_other_arrays_are_refused(source):
    with pytest.raises(InvalidRequest, match="expected"):
        open_picture(source)


def test_a_cut_file_opened_with_pillow_gives_the_same_error():
    with pytest.raises(DamagedPicture):
        open_picture(Image.open(io.BytesIO(encode(PIXELS)[:5000])))


def test_reference_formats(shared_data):
    folder = shared_data / "formats"
    plain = open_picture(folder / "derived" / "baseline.jpg").pixels()
    for path in (folder / "derived").iterdir():
        if path.stem in ("half_uploaded", "no_end_marker"):
            with pytest.raises(DamagedPicture):
                open_picture(path).pixels()
        else:
            expected = np.asarray(Image.fromarray(plain).convert("L").convert("RGB")) if "grey" in path.stem else plain
            assert difference(open_picture(path).pixels(), expected) < 8, path.name
    upright = open_picture(folder / "exif" / "Landscape_1.jpg").pixels()
    for path in (folder / "exif").glob("*.jpg"):
        assert difference(open_picture(path).pixels(), upright) < 5, path.name
    for path in (folder / "pngsuite").glob("*.png"):
        picture = open_picture(path)
        pixels = picture.pixels()
        assert pixels.shape == (*picture.size_wh[::-1], 3) and (pixels.size == 3 or pixels.std() > 20), path.name
