"""Every way of sending one picture gives the model one tensor."""

import io

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgetailor.serving.transport.decoding import decode_frame
from edgetailor_client import BadMessage, EdgetailorError
from edgetailor_client.errors import StaleShrink
from edgetailor_client.frames import as_array_or_file, encode_frame
from edgetailor_client.protocol import pack_error, pack_reply, pack_request, result_of, unpack
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.data.reading import read_folder
from support import encoded

FRAMING = Framing.rgb(32)
PICTURE = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)).resize((400, 300))
)
STORED_AS = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).transpose(1, 0, 2),
    8: lambda x: np.rot90(x, -1),
}
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4),
)


def received(frame, colour="rgb", shrink_to=0):
    fields, payload = encode_frame(*as_array_or_file(frame, colour), (shrink_to, shrink_to) if shrink_to else None)
    return decode_frame(unpack(pack_request(1, "classify", fields)), payload, FRAMING)[0]


@pytest.mark.parametrize(
    "frame, colour",
    [
        (PICTURE[..., ::-1], "bgr"),
        (np.asfortranarray(PICTURE), "rgb"),
        (np.pad(PICTURE, [(5, 5), (7, 7), (0, 0)])[5:-5, 7:-7], "rgb"),
        (PICTURE / 255, "rgb"),
        (encoded(PICTURE), "rgb"),
        (encoded(np.dstack([PICTURE, np.full(PICTURE.shape[:2], 255, np.uint8)])), "rgb"),
        (Image.fromarray(PICTURE), "rgb"),
    ],
    ids=["bgr view", "fortran", "crop", "floats", "png", "png with alpha", "pil"],
)
def test_forms_of_one_picture_agree(frame, colour):
    for shrink_to in (0, 32):
        np.testing.assert_array_equal(received(frame, colour, shrink_to), received(PICTURE))


def test_grey_agrees_across_depths():
    grey = PICTURE[..., 0]
    for frame in (grey, grey[..., None], encoded(grey), encoded(grey.astype(np.uint16) * 257)):
        np.testing.assert_array_equal(received(frame), received(np.dstack([grey] * 3)))


def test_scaled_jpeg_decoding_stays_close():
    jpeg = encoded(PICTURE, "JPEG", quality=95)
    assert np.abs(received(jpeg).astype(int) - received(Image.open(io.BytesIO(jpeg)))).mean() < 2


@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_orientation_is_undone_in_serving_and_training(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encoded(np.ascontiguousarray(STORED_AS[orientation](PICTURE)), exif=exif)
    (tmp_path / "fox").mkdir()
    (tmp_path / "fox" / "PHOTO.PNG").write_bytes(file)
    for frame in (
        received(file),
        received(Image.open(io.BytesIO(file))),
        read_folder(tmp_path, FRAMING, ["fox"]).images[0],
    ):
        np.testing.assert_array_equal(frame, received(PICTURE))


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 255))
def test_a_flat_frame_of_any_size_stays_flat(height, width, level):
    np.testing.assert_array_equal(received(np.full((height, width, 3), level, np.uint8)), np.full((32, 32, 3), level))


@given(st.integers(0, 2**63), st.dictionaries(st.text(), values))
def test_replies_survive_the_wire(request_id, result):
    reply = unpack(pack_reply(request_id, result))
    assert (reply["id"], result_of(reply)) == (request_id, result)


@pytest.mark.parametrize("kind", EdgetailorError.__subclasses__())
def test_errors_keep_their_type_on_the_wire(kind):
    with pytest.raises(kind, match="the cause"):
        result_of(unpack(pack_error(1, kind("the cause"))))


@given(st.binary(max_size=40))
def test_any_header_is_a_map_or_a_typed_error(data):
    try:
        header = unpack(data)
    except BadMessage as error:
        assert "msgpack" in str(error)
    else:
        assert header.keys() == msgpack.unpackb(data).keys()


@given(
    st.sampled_from(["rgb", "bgr", "encoded"]) | values,
    st.lists(st.integers(-1, 4), max_size=4) | values,
    st.sampled_from(["uint8", "uint16", "int32", "float32"]) | values,
    st.binary(max_size=48),
)
def test_any_frame_is_decoded_or_a_typed_error(layout, shape, dtype, payload):
    try:
        frame = decode_frame({"format": layout, "shape": shape, "dtype": dtype}, payload, FRAMING)[0]
    except EdgetailorError as error:
        assert error.code in ("bad_message", "bad_frame", "undecodable_image", "too_large")
    else:
        assert (frame.shape, frame.dtype) == ((32, 32, 3), np.uint8)


@given(st.sampled_from(["PNG", "JPEG"]), st.integers(0, 600), st.integers(0, 255))
def test_a_damaged_file_is_decoded_or_a_typed_error(kind, place, value):
    file = bytearray(encoded(PICTURE[::8, ::8].copy(), kind))
    file[place] = value
    try:
        assert received(file).shape == (32, 32, 3)
    except EdgetailorError as error:
        assert error.code in ("undecodable_image", "too_large")


@given(st.integers(1, 700), st.integers(1, 60), st.sampled_from([(), (1,), (3,)]))
def test_shrinking_in_the_client_changes_no_pixel(height, width, channels):
    frame = np.random.default_rng(height).integers(256, size=(height, width, *channels), dtype=np.uint8)
    np.testing.assert_array_equal(received(frame, shrink_to=32), received(frame))


def test_a_frame_shrunk_for_another_model_is_not_answered():
    with pytest.raises(StaleShrink):
        received(PICTURE, shrink_to=16)


@pytest.mark.parametrize("shape", [(1301, 1100), (40, 30000)])
def test_a_file_converted_in_bands_equals_its_array(shape):
    picture = np.asarray(Image.fromarray(PICTURE).resize(shape[::-1], Image.Resampling.NEAREST))
    np.testing.assert_array_equal(received(encoded(picture, compress_level=1)), received(picture))
