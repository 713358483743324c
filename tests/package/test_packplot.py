import argparse
import collections
import datetime
import io
import json
import shutil
import subprocess
import threading
import zipfile
import zoneinfo
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pypdf
import pytest
from PIL import Image

import rlkit

FIXTURES = Path(__file__).parents[1] / "fixtures"


@rlkit.packplot
def blank(filename, **values):
    Image.new("RGB", (4, 4)).save(filename)


@rlkit.packplot
def line(x, y, filename, title="a line", reduce=np.mean):
    figure, axes = plt.subplots(figsize=(2, 2))
    axes.plot(x, y)
    axes.set_title(f"{title} {reduce(y)}")
    figure.savefig(filename)
    plt.close(figure)
    return title


def pixels(path):
    if path.endswith(".pdf"):
        path = io.BytesIO(subprocess.check_output(["pdftoppm", "-png", "-r", "50", path]))
    return np.asarray(Image.open(path))


def assert_same(found, given):
    assert type(found) is type(given)
    if isinstance(given, pd.DataFrame):
        pd.testing.assert_frame_equal(found, given, check_exact=True, check_index_type=True)
    elif isinstance(given, pd.Series):
        pd.testing.assert_series_equal(found, given, check_exact=True, check_index_type=True)
    elif isinstance(given, pd.Index):
        pd.testing.assert_index_equal(found, given, exact=True)
    elif isinstance(given, (np.ndarray, np.generic)):
        assert (found.dtype, found.shape, repr(found)) == (given.dtype, given.shape, repr(given))
        if given.dtype == np.longdouble:
            # Its padding is no part of it.
            assert np.array_equal(found, given)
        else:
            assert given.dtype.kind in "OT" or found.tobytes() == given.tobytes()
    elif isinstance(given, dict):
        assert_same(list(found.items()), list(given.items()))
    elif isinstance(given, (list, tuple)):
        assert len(found) == len(given)
        for pair in zip(found, given):
            assert_same(*pair)
    else:
        assert found is given or found == given or repr(found) == repr(given) == "nan"


def test_values_come_back_as_they_went_in():
    grid, berlin = np.arange(24).reshape(2, 3, 4) / 3, zoneinfo.ZoneInfo("Europe/Berlin")
    times = pd.date_range("2026-03-28", periods=3, tz="Europe/Berlin", name="when")
    columns = {
        "half": np.array([1, 2, np.nan], "f2"),
        "text": ["a", None, "中"],
        "objects": pd.Series(["a", "b", "c"], dtype=object).to_numpy(),
        "mixed": [1, "a", (2, None)],
        7: pd.array([1, None, 2**60], "Int64"),
        "flag": pd.array([True, None, False]),
        "kind": pd.Categorical(["b", "a", None], ["b", "a"], ordered=True),
        "bin": pd.cut([1, 5, 9], 2),
        "zoned": times,
        "month": pd.period_range("2026-01", periods=3, freq="M"),
        "lasted": pd.to_timedelta([1, 2, None], "s"),
    }
    frame = pd.DataFrame(columns)
    codes = ["?", "i1", ">i4", "u8", "f2", ">f8", "g", "c8", "U3", "S2", "m8[s]", "M8[D]"]
    values = {
        "arrays": [grid.astype(int if "8[" in code else float).astype(code) for code in codes],
        "shapes": [np.asfortranarray(grid), grid[::-1, ::2], np.zeros((2, 0)), np.array(1.5)],
        "scalars": [np.float32(0.1), np.float64("-inf"), np.int16(-3), np.True_, np.str_("a")],
        "rare": [np.longdouble(1) / 3, np.datetime64("2026-01-02"), np.datetime64("NaT", "s")],
        "records": np.rec.fromarrays([[1, 2], [0.5, 1]], names="a,b"),
        "masked": np.ma.masked_greater(grid, 2),
        "ragged": np.array([[1], [2, 3]], object),
        "strings": np.array(["a", "bc"], "T"),
        "A": grid,
        "a": -grid,
        "nested": {"a/../b": [(1, {"b": grid})], 2: None, (1, "x"): {"$type": "array"}},
        "plain": [None, True, 2**70, -0.0, float("nan"), "no\ud800\0", b"\xff", 1 + 2j, Path("a")],
        "containers": [{3, "a"}, frozenset([1]), range(9, 0, -4), slice(1, None), ()],
        "collections": [collections.OrderedDict(z=1), collections.Counter("aab")],
        "others": [
            collections.deque([1], 5),
            argparse.Namespace(lr=0.1),
            datetime.date(2026, 1, 2),
        ],
        "times": [datetime.datetime(2026, 1, 2, tzinfo=berlin), datetime.timedelta(1, 2, 3)],
        "frame": frame,
        "twice": pd.DataFrame([[1, 2.5]], columns=["a", "a"]),
        "empty": [pd.DataFrame(), pd.DataFrame(index=["a"]), frame.iloc[:0]],
        "grouped": frame.groupby(["kind", "flag"], observed=False)[[7]].agg(["sum", "max"]),
        "series": [pd.Series([1, 2, 3], times, name=("a", 1)), frame["objects"], frame.columns],
        "elements": [times[0], pd.Timedelta(5), pd.NA, pd.NaT, pd.Interval(1, 2)],
    }
    blank("values.png", **values)
    assert_same(rlkit.retrieve_data("values.png"), {"filename": "values.png"} | values)
    blank("pair.png", pair=collections.namedtuple("Pair", "a b")(1, 2))
    assert rlkit.retrieve_data("pair.png")["pair"].b == 2
    colours = plt.get_cmap("RdBu").with_extremes(bad="green")
    blank("colours.png", colours=colours, names={"a": 1}.keys())
    found = rlkit.retrieve_data("colours.png")
    assert found["names"] == ["a"]
    assert np.array_equal(
        *(colour_map([np.nan, -1, 0.3, 2]) for colour_map in (found["colours"], colours))
    )


@pytest.mark.parametrize("extension", ["png", "jpg", "svg", "pdf"])
def test_each_format_unpacks_and_redraws(command, tmp_path, extension):
    name, y = f"figure.{extension}", np.array([3, 1, 2], np.float32)
    assert line([1, 2, 3], y, tmp_path / name) == "a line"
    assert [file.name for file in Path().glob(f"*.{extension}")] == [name]
    command("plot", "unpack", name)
    assert sorted(file.name for file in Path("figure").iterdir()) == [
        "arguments.json",
        "globals.json",
        "objects.json",
        "source.py",
        "y.npy",
    ]
    assert_same(np.load("figure/y.npy"), y)
    arguments = json.loads(Path("figure/arguments.json").read_text())
    assert (arguments["x"], arguments["title"], arguments["filename"]["text"]) == (
        [1, 2, 3],
        "a line",
        name,
    )
    source = rlkit.retrieve_code(name)
    assert source.startswith(
        "import matplotlib.pyplot as plt\nimport numpy as np\n\n\ndef line(x, y,"
    )
    assert "--run" in command("plot", "redraw", name, "-o", "again.png", code=2)
    rlkit.retrieve_plot(name, again := f"again.{extension}")
    assert rlkit.retrieve_code(again) == source
    if extension != "svg":
        line.__wrapped__([1, 2, 3], y, plain := f"plain.{extension}")
        assert np.array_equal(pixels(name), pixels(plain)) and np.array_equal(
            pixels(again), pixels(plain)
        )


def test_all_that_the_function_uses_comes_along(command, script):
    Path("shared").mkdir()
    Path("shared/__init__.py").write_text("")
    Path("shared/colours.py").write_text("FIRST = 'red'\n")
    Path("palette.py").write_text("from shared import colours\ndef first(): return colours.FIRST\n")
    script('''
        from __future__ import annotations
        import dataclasses, pathlib, threading
        import matplotlib.pyplot, numpy as np
        from matplotlib.cm import viridis
        from palette import first
        from rlkit import packplot as packed

        matplotlib.pyplot.style.use("ggplot")
        matplotlib.colormaps.register(viridis.reversed("mine"))
        matplotlib.rcParams["image.cmap"] = "mine"
        WIDTH, OFFSETS, x = 4, np.arange(3.0), threading.Lock()
        double = lambda values: 2 * values

        @dataclasses.dataclass
        class Label:
            text: str

        def main(scale):
            @packed
            def draw(x: OnlyForTheChecker, /, *more, filename, width=WIDTH, **options):
                x += OFFSETS
                matplotlib.pyplot.plot(double(x) * scale, color=first(), linewidth=width)
                matplotlib.pyplot.plot(more, color=viridis(0.5), **options)
                matplotlib.pyplot.plot([9, 1, 4])
                matplotlib.pyplot.scatter([0, 1, 2], [7, 8, 9], c=list({1: 0, 5: 0, 2: 0}))
                assert filename.stem
                matplotlib.pyplot.title(Label("""two
        lines""").text)
                matplotlib.pyplot.savefig(filename)

            draw(np.ones(3), 5, 2, filename=pathlib.Path("figure"), marker="o")

        main(3)
    ''')
    assert rlkit.retrieve_data("figure.png")["x"].tolist() == [1, 1, 1]
    shutil.rmtree("shared")
    Path("palette.py").unlink()
    command("plot", "redraw", "figure.png", "--run", "-o", "again.png")
    assert np.array_equal(pixels("again.png"), pixels("figure.png"))


def test_what_cannot_be_stored_is_named_and_the_picture_is_saved():
    endless = []
    endless.append(endless)
    for value, message in [
        ({"a": [1, threading.Lock()]}, r"`model\['a'\]\[1\]` is of the type lock"),
        (np.array([len], object), r"`model\[0\]` is of the type builtin"),
        (endless, "`model` is nested over 100 levels deep"),
        (np.broadcast_to(0.0, 1 << 26), "`model` takes the figure past its limit of 256 MiB"),
    ]:
        with pytest.raises(rlkit.Error, match=f"{message}.*figure.png is saved"):
            blank("figure.png", x=1, model=value)
        assert pixels("figure.png").shape == (4, 4, 3)
        Path("figure.png").unlink()
    with pytest.raises(rlkit.Error, match="figure.bmp is saved.*not a PNG, JPEG, SVG or PDF"):
        blank("figure.bmp")
    with pytest.raises(rlkit.Error, match="did not save a picture as figure.bmp"):
        rlkit.packplot(lambda filename: None)("figure.bmp")
    with pytest.raises(rlkit.Error, match="needs a parameter called `filename`"):
        rlkit.packplot(lambda x: None)
    lock = threading.Lock()
    with pytest.raises(rlkit.Error, match="`lock` is of the type lock.*a.png is saved"):
        rlkit.packplot(lambda filename: lock and Image.new("L", (1, 1)).save(filename))("a.png")


def test_a_figure_is_never_overwritten(command):
    for x in (1, 1, 2, 2, 3):
        blank("figure.png", x=x)
    versions = command("files", "versions", "figure.png")
    assert [rlkit.retrieve_data(version["path"])["x"] for version in versions] == [1, 2, 3]


def test_reading_executes_nothing(command, script):
    script("""
        import rlkit, PIL.Image
        @rlkit.packplot
        def draw(filename, mark=open("ran", "a").name):
            PIL.Image.new("L", (1, 1)).save(filename)
        draw("figure.png")
    """)
    Path("ran").unlink()
    rlkit.retrieve_data("figure.png"), rlkit.retrieve_code("figure.png")
    command("plot", "unpack", "figure.png")
    assert not Path("ran").exists() and "runs the code" in rlkit.retrieve_plot.__doc__


@pytest.mark.parametrize("name", ["function-format-1.pdf", "legacy-plots/arrays.png"])
def test_stored_figures_open(name):
    arrays = [
        value
        for value in rlkit.retrieve_data(FIXTURES / name).values()
        if type(value) is np.ndarray
    ]
    assert arrays and "def " in rlkit.retrieve_code(FIXTURES / name)
    rlkit.retrieve_plot(FIXTURES / name, "again.png")
    assert pixels("again.png").std() > 0


@pytest.mark.parametrize("kind", ["png", "svg", "jpg"])
def test_a_released_figure_gives_its_arguments_back_and_is_drawn_again(kind):
    stored = FIXTURES / f"released/figures/function.{kind}"
    data = rlkit.retrieve_data(stored)
    np.testing.assert_array_equal(data["losses"], np.float32([0.5, 0.25, 0.125]), strict=True)
    assert data["style"] == {"color": "red", "ticks": (1, 3)}
    rlkit.retrieve_plot(stored, "again.png")
    assert pixels("again.png").std() > 0


def test_a_pdf_keeps_its_attachments_and_survives_other_programs(command):
    line([1, 2], [2, 1], "first.pdf", title="a secret")
    Path("notes.txt").write_text("theirs")
    attach = ["--add-attachment", "notes.txt", "--key=笔记", "--"]
    subprocess.run(["qpdf", "--object-streams=generate", *attach, "first.pdf", "a.pdf"], check=True)
    assert rlkit.retrieve_data("a.pdf")["title"] == "a secret"

    command("plot", "pack", "a.pdf", "--data", "notes.txt")
    subprocess.run(["qpdf", "--check", "a.pdf"], check=True)
    attachments = pypdf.PdfReader("a.pdf", strict=True).attachments
    assert attachments["notes.txt"] == [b"theirs"]
    (payload,) = attachments["rlkit-payload.zip"]
    assert zipfile.ZipFile(io.BytesIO(payload)).read("data/notes.txt") == b"theirs"
    assert Path("a.pdf").read_bytes().count(b"/EmbeddedFile/") == 2
    assert np.array_equal(pixels("a.pdf"), pixels("first.pdf"))

    for password in ("", "secret"):
        lock = ["qpdf", "--encrypt", password, "owner", "256", "--", "first.pdf", "locked.pdf"]
        subprocess.run(lock, check=True)
        assert "encrypted" in command("plot", "pack", "locked.pdf", "--data", "notes.txt", code=2)
    Path("vast.pdf").write_bytes(
        Path("first.pdf").read_bytes().replace(b"\n1 0 obj", b"\n4294967294 0 obj")
    )
    command("plot", "pack", "vast.pdf", "--data", "notes.txt", code=2)
    Path("cut.pdf").write_bytes(Path("first.pdf").read_bytes()[:3000])
    assert "damaged" in command("plot", "show", "cut.pdf", code=2)
