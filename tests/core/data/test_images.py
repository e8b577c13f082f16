import numpy as np
import pytest
from PIL import Image

from sparsescope.data.pixel_range import PixelRangeError
from sparsescope.data.samples import Samples
from sparsescope.errors import InputError
from sparsescope.model import DType
from sparsescope.model.graph import Attachment
from tests.core.data.data_nets import fed, normalizing, picture_net, quantized

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = COLOUR[..., 0]


def folder(root, *names, pixels=COLOUR):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name, "PNG")
    return root


def unscaled(path):
    return Samples.load(path, input_range=(0, 255))


@pytest.mark.parametrize("form", ["L", "LA", "RGBA", "P", "16-bit", "turned"])
def test_every_form_of_a_picture_gives_the_same_pixels(tmp_path, form):
    exif, image = Image.Exif(), Image.fromarray(GREY)
    if form == "turned":
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    else:
        image = Image.fromarray(GREY.astype(np.uint16) * 257) if form == "16-bit" else image.convert(form)
    image.save(tmp_path / "A.PNG", exif=exif)
    assert np.array_equal(fed(unscaled(tmp_path / "A.PNG"), picture_net())[0][0, 0], np.stack([GREY] * 3, -1))


@pytest.mark.parametrize(
    ("shape", "free", "pixels", "expected"),
    [
        ((1, 3, 6, 8), None, COLOUR, COLOUR.transpose(2, 0, 1)[None]),
        ((1, 6, 8), None, GREY, GREY[None]),
        ((6, 8, 3), None, COLOUR, COLOUR),
        ((1, 1, 6, 8), None, GREY, GREY[None, None]),
        ((1, 1, 1, 3), (-1, -1, -1, 3), COLOUR, COLOUR[None]),
        ((1, 12, 5, 1), None, np.full((6, 8, 3), 77, np.uint8), np.full((1, 12, 5, 1), 77)),
    ],
)
def test_pictures_take_the_layout_and_size_of_the_input(tmp_path, shape, free, pixels, expected):
    model = picture_net(shape, shape_signature=free)
    for samples in (unscaled(folder(tmp_path, "a.png", pixels=pixels)), Samples({"x": pixels[None]})):
        assert np.array_equal(fed(samples, model)[0][0], expected)
        assert samples.summary(model).previews[0].image.shape[2] == 3


def test_numbered_folders_are_classes_and_strays_change_nothing(tmp_path):
    root = folder(tmp_path / "set", "10/a.png", "2/10.png", "2/deep/b.PNG", "__MACOSX/2/a.png", ".cache/a.png")
    folder(root, "2/9.png", pixels=COLOUR // 2)
    (root / "docs").mkdir()
    for stray in (".DS_Store", "2/Thumbs.db", "2/._a.png", "README", "docs/notes.txt"):
        (root / stray).write_text("stray")
    for path in (root, tmp_path):
        values, feed = fed(unscaled(path), picture_net())
        assert feed.labels.tolist() == [2, 2, 2, 10]
        assert np.array_equal(values[0, 0], COLOUR // 2)
    summary = unscaled(root).summary(picture_net())
    assert summary.classes == ((2, "2", 3), (10, "10", 1))
    assert np.array_equal(summary.previews[-1].image, COLOUR)


def test_named_folders_follow_the_label_file_or_else_the_alphabet(tmp_path):
    samples = unscaled(folder(tmp_path, "cat/a.png", "sea_lion/a.png"))

    def labelled(text):
        return picture_net(extras={"attachments": (Attachment("labels.txt", text),)})

    assert fed(samples, labelled(b"0 Sea lion\r\n1 dog\r\n2 Cat\r\n"))[1].labels.tolist() == [2, 0]
    assert fed(samples, picture_net(classes=2))[1].class_names == ("cat", "sea_lion")
    assert "alphabetical order, which may be wrong" in str(samples.summary(picture_net()))
    with pytest.raises(InputError, match="class sea_lion, which the model's label file lacks"):
        samples.require_fit(labelled(b"cat\ndog"))


def test_an_unreadable_image_is_named(tmp_path):
    cut = folder(tmp_path, "0/a.png", "1/b.png") / "1/b.png"
    cut.write_bytes(cut.read_bytes()[:90])
    with pytest.raises(InputError, match=r"cannot read the image 1.b\.png"):
        unscaled(tmp_path).require_fit(picture_net())


def test_images_are_decoded_once(tmp_path):
    samples = unscaled(folder(tmp_path, "a.png"))
    samples.require_fit(picture_net())
    (tmp_path / "a.png").unlink()
    assert np.array_equal(fed(samples, picture_net())[0][0, 0], COLOUR)


@pytest.mark.parametrize(
    ("fields", "given", "expected"),
    [
        ({}, "-1:1", COLOUR / 127.5 - 1),
        ({"extras": normalizing([127.5], [127.5])}, "0:1", COLOUR / 255),
        ({"extras": normalizing([10, 20, 30], [1, 2, 4])}, None, (COLOUR - [10, 20, 30]) / [1, 2, 4]),
        (quantized(1 / 255, -128), None, COLOUR - 128.0),
        (quantized(1, -128), None, COLOUR - 128.0),
        (quantized(2 / 255, -1), None, COLOUR - 128.0),
        (quantized(1 / 128, 128, DType.UINT8) | {"extras": normalizing([127.5], [127.5])}, None, COLOUR),
        ({"dtype": DType.UINT8}, None, COLOUR),
    ],
)
def test_the_pixel_range_is_given_stated_or_plain(tmp_path, fields, given, expected):
    files = Samples.load(folder(tmp_path, "a.png"), input_range=given)
    for samples in (files, Samples({"x": COLOUR}, input_range=given)):
        np.testing.assert_allclose(fed(samples, picture_net(**fields))[0][0, 0], expected, atol=1e-6)


def test_a_range_per_channel_follows_the_channels_of_the_input():
    expected = (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    values, _ = fed(Samples({"x": COLOUR}, input_range="imagenet"), picture_net((1, 3, 6, 8)))
    np.testing.assert_allclose(values[0, 0], expected.transpose(2, 0, 1), atol=1e-6)


def test_an_unknown_range_is_asked_for_unless_a_peer_tells_it(tmp_path):
    files, array = Samples.load(folder(tmp_path, "a.png")), Samples({"x": COLOUR})
    odd = picture_net(**quantized(0.03, 5))
    for samples, model in ((files, picture_net()), (files, odd), (array, odd)):
        with pytest.raises(PixelRangeError, match="--input-range LOW:HIGH, usually one of 0:1, -1:1, 0:255"):
            samples.require_fit(model)
    assert np.array_equal(fed(array, picture_net())[0][0, 0], COLOUR)
    told = files.meant_for(picture_net(), picture_net(**quantized(1 / 255, -128)))
    np.testing.assert_allclose(fed(told, picture_net())[0][0, 0], COLOUR / 255, atol=1e-6)
