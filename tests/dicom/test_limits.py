"""Past each limit, the refusal comes before the memory is spent."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from pydicom import uid

from hospital_cl.dicom import problems as limits
from tests.dicom.reading import assert_volumes, problems
from tests.dicom.writer import encode, file_meta, multi_frame, slices, tag, volume, write, write_series, zipped

HU = volume(1)
MIB = 1 << 20
ITEM = b"\xfe\xff\0\xe0"
# The cap is on top of what the interpreter, the libraries and the threads' stacks take.
UNDER_A_CAP = """
import os, resource, sys
from pathlib import Path
import imagecodecs
from tests.dicom.reading import problems
os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
imagecodecs.jpeg8_decode, imagecodecs.jpegls_decode, imagecodecs.jpeg2k_decode
cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (256 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name, reason in problems(Path(sys.argv[1])).items():
    print(name, reason)
"""


def blank_deflated(start, mebibytes):
    """`start` and then zeros, deflated. After a full flush, one block can simply be repeated."""
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    opening, block = (deflater.compress(data) + deflater.flush(zlib.Z_FULL_FLUSH) for data in (start, bytes(MIB)))
    return opening + block * mebibytes + deflater.flush()


def zip_bomb(mebibytes):
    data = bytearray(zipped({"IM1": blank_deflated(b"", mebibytes)}, compression=0))
    entry = data.rindex(b"PK\1\2")
    struct.pack_into("<H", data, entry + 10, 8)
    struct.pack_into("<I", data, entry + 24, mebibytes * MIB)
    return bytes(data)


def nested(data, depth):
    return nested(zipped({"z": data}), depth - 1) if depth else data


def with_size_in_stream(syntax, marker, offset, size):
    data = bytearray(encode(slices(HU)[0], syntax))
    start = data.index(marker) + offset
    data[start : start + len(size)] = size
    return data


def excessive_files():
    bare = encode(tag(slices(HU)[0], PixelData=None), preamble=False, meta=False)
    many = tag(multi_frame(slices(HU)), NumberOfFrames=2_000_000_000)
    heavy = tag(multi_frame(slices(HU) * 129), Rows=4096, Columns=4096)
    deflated = tag(multi_frame(slices(HU) * 33), Rows=4096, Columns=4096)
    private = struct.pack("<HH2s2xI", 0x0029, 0x1001, b"OB", 1000 * MIB)
    sequence = struct.pack("<HH2s2xI", 0x5200, 0x9230, b"SQ", 0xFFFFFFFF)
    meta = file_meta(uid.CTImageStorage, uid.DeflatedExplicitVRLittleEndian)
    side = struct.pack(">HH", 60000, 60000)
    return {
        "matrix": encode(slices(HU, Rows=65535, Columns=65535)[0]),
        "frames": encode(many),
        "pixels": encode(heavy),
        "deflated": encode(deflated, uid.DeflatedExplicitVRLittleEndian),
        "header": meta + blank_deflated(bare + private, 1000),
        "items": bare + sequence + (ITEM + bytes(4)) * 1_000_000,
        "bomb": zip_bomb(2000),
        "inner-bomb": nested(zip_bomb(2000), 1),
        "nesting": nested(encode(slices(HU)[0]), 4),
        "jpeg": with_size_in_stream(uid.JPEGLosslessSV1, b"\xff\xc3", 5, side),
        "jpeg-ls": with_size_in_stream(uid.JPEGLSLossless, b"\xff\xf7", 5, side),
        "jpeg-2000": with_size_in_stream(
            uid.JPEG2000Lossless, b"\xff\x4f\xff\x51", 8, struct.pack(">II", 60000, 60000)
        ),
    }


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("The memory cap needs Linux.")
    folder = tmp_path_factory.mktemp("limits")
    for name, data in excessive_files().items():
        (folder / name).write_bytes(data)
    command = [sys.executable, "-c", UNDER_A_CAP, folder]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    return dict(line.split(" ", 1) for line in output.splitlines())


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("matrix", "more than 4,096 rows or columns"),
        ("frames", "more than 10,000 frames"),
        ("pixels", "more than 4,096 MiB of pixels"),
        ("deflated", "more than 1,024 MiB of pixels"),
        ("header", "longer than 64 MiB"),
        ("items", "more than 250,000 items"),
        ("bomb", "more than 100 times its size"),
        ("inner-bomb/z", "more than 100 times its size"),
        ("nesting/z/z/z", "nested more than 3 deep"),
        ("jpeg", "not have the size that the header gives"),
        ("jpeg-ls", "not have the size that the header gives"),
        ("jpeg-2000", "not have the size that the header gives"),
    ],
)
def test_refused_under_a_memory_cap(refusals, name, reason):
    assert reason in refusals[name]


def test_what_is_at_the_limits_is_read(tmp_path):
    wide = volume(1, 2, 4096)
    (tmp_path / "deep.zip").write_bytes(nested(encode(slices(wide)[0]), 3))
    assert_volumes(tmp_path, wide)
    write_series(tmp_path, volume(1, 2, 4097))
    assert list(problems(tmp_path)) == ["IM0000"]


def test_the_zips_in_a_zip_share_one_allowance(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", MIB)
    inner = zipped({"notes.txt": b" " * (MIB * 2 // 3)})
    (tmp_path / "all.zip").write_bytes(zipped({"a.zip": inner, "b.zip": inner}))
    assert problems(tmp_path) == {"all.zip/b.zip": limits.EXPANDS_TOO_FAR}


def test_an_inner_zip_too_large_for_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    (tmp_path / "all.zip").write_bytes(nested(encode(slices(HU)[0]), 2))
    assert problems(tmp_path) == {"all.zip/z": limits.TOO_LARGE_TO_UNPACK}


def test_a_deflated_file_that_expands_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", MIB)
    write(tmp_path, slices(volume(1, 1024, 1024) * 0), uid.DeflatedExplicitVRLittleEndian)
    assert problems(tmp_path) == {"IM0000": limits.EXPANDS_TOO_FAR}
