"""A figure redraws as it was drawn, or is refused by name; and it holds only what was read."""

import dataclasses
import enum
import random
import runpy
import shutil
import string
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rlkit

MARKER = "kumquat-4711-marker"

ALL = [
    section.partition("\n")[::2]
    for section in Path(__file__).with_name("pieces.txt").read_text().split("\n===")[1:]
]
PIECES, UNFAITHFUL = (
    [section for section in ALL if bool(section[0]) is refused] for refused in (False, True)
)
SCRIPT = """
import argparse, contextlib, dataclasses, functools, random, threading, types, typing
import numpy as np, PIL.Image, rlkit
def f0(x): return x
{pieces}
@rlkit.packplot
def draw(values, filename):
    PIL.Image.fromarray(np.uint8([[{last}(x) % 251 for x in values]])).save(filename)
draw([1, 2, 3, 4], "figure.png")
"""


def program(seed, folder):
    """Gives the name that it must be refused by, if any."""
    draw, pieces, refused = random.Random(seed), [], None
    chosen = [PIECES[seed % len(PIECES)], *draw.choices(PIECES, k=3)]
    if seed % 6 == 5:
        chosen.append(UNFAITHFUL[seed // 6 % len(UNFAITHFUL)])
    draw.shuffle(chosen)
    for n, piece in enumerate(chosen, 1):
        fields = dict(zip("abc", draw.sample(range(2, 20), 3)), n=n, g=f"f{n - 1}")
        name, text = (string.Template(template).substitute(fields).strip() for template in piece)
        module, _, text = text.rpartition("---")
        (folder / f"m{n}.py").write_text(module)
        refused = name or refused
        pieces.append(text)
    (folder / "script.py").write_text(
        SCRIPT.format(pieces="\n".join(pieces), last=f"f{len(chosen)}")
    )
    return refused


def pixels(path):
    return np.asarray(Image.open(path))


def test_random_programs_redraw_pixel_for_pixel_or_are_refused_by_name(tmp_path):
    def check(seed):
        (folder := tmp_path / str(seed)).mkdir()
        refused = program(seed, folder)
        words = [sys.executable, "script.py"]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
        if refused:
            assert f"rlkit.Error: `{refused}`" in done.stderr, seed
            return
        assert done.returncode == 0, (seed, done.stderr)
        for file in folder.glob("*.py"):
            file.unlink()
        rlkit.retrieve_plot(folder / "figure.png", folder / "again.png")
        assert np.array_equal(pixels(folder / "again.png"), pixels(folder / "figure.png")), seed

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, range(2 * len(PIECES))))


def unpacked(command, figure="figure.png"):
    command("plot", "unpack", figure, "-o", "unpacked")
    content = b"".join(file.read_bytes() for file in Path("unpacked").rglob("*") if file.is_file())
    shutil.rmtree("unpacked")
    return content.decode(errors="replace")


def test_only_what_is_read_is_packed(command, script):
    Path("keys.py").write_text(f"COLOR = 'red'\nOTHER = '{MARKER}'\ndef unused(): return OTHER\n")
    script(f"""
        import argparse, dataclasses, functools, keys, rlkit
        import matplotlib, matplotlib.pyplot as plt

        CONFIG = {{"style": {{"width": 7, "note": "{MARKER}"}}, "note": "{MARKER}"}}

        class Labels:
            X, NOTE = "time", "{MARKER}"

        @dataclasses.dataclass
        class Axis:
            name: str
            note: str = "{MARKER}"
            def label(self): return self.name.upper()

        def timed(function):
            @functools.wraps(function)
            def inner(*args, **kwargs): return function(*args, **kwargs)
            return inner

        def finish(args, axis): plt.title(args.title), plt.ylabel(axis.label())

        @rlkit.packplot
        @timed
        @matplotlib.rc_context({{"font.size": 20}})
        def styled(filename): plt.figure(), plt.title("large"), plt.savefig(filename)

        @rlkit.packplot
        @timed
        def draw(args, data, axis, spare, filename):
            plt.figure()
            plt.plot(data["y"], color=keys.COLOR, linewidth=CONFIG["style"].get("width"))
            plt.xlabel(Labels.X)
            finish(args, axis=axis)
            plt.savefig(filename)

        args = argparse.Namespace(title="mine", account="{MARKER}", lr=0.1)
        data = {{"y": [3, 1, 2], "z": [5], "by": "{MARKER}"}}
        draw(args, data, Axis("loss"), {{"lr": 1, "api_key": "{MARKER}"}}, filename="figure.png")
        styled("styled.png")
    """)
    assert MARKER not in unpacked(command)
    data = rlkit.retrieve_data("figure.png")
    assert (vars(data["args"]), vars(data["axis"])) == ({"title": "mine"}, {"name": "loss"})
    assert (data["data"], data["spare"]) == ({"y": [3, 1, 2], "z": [5]}, {"lr": 1})
    Path("keys.py").unlink()
    for name in ("figure.png", "styled.png"):
        rlkit.retrieve_plot(name, "again.png")
        assert np.array_equal(pixels("again.png"), pixels(name))


@pytest.mark.parametrize(
    "setting, use, name",
    [
        (f"args = dict(token='{MARKER}')", "str(args)", r"args\['token'\]"),
        (f"URL = 'redis://bob:{MARKER}@host'", "URL", "URL"),
        ("import os; copy = os.environ['MY_TOKEN']", "copy", "copy"),
        (f"def connect(password='{MARKER}'): pass", "connect", "connect.password"),
        (f"def connect(): return dict(password='{MARKER}')", "connect()", "def connect"),
    ],
)
def test_a_secret_that_is_read_is_refused_by_name(monkeypatch, setting, use, name):
    monkeypatch.setenv("MY_TOKEN", MARKER if name == "copy" else "")
    Path(file := f"{name[:3]}{len(use)}.py").write_text(
        f"import PIL.Image, rlkit\n{setting}\n@rlkit.packplot\ndef draw(filename):\n"
        f"    PIL.Image.new('L', (1, len([{use}]))).save(filename)\ndraw('figure.png')\n"
    )
    with pytest.raises(rlkit.Error, match=f"`{name}` looks like a secret.*carries nothing"):
        runpy.run_path(str(Path(file).absolute()))


class Level(enum.IntFlag):
    LOW, HIGH = 1, 2


@dataclasses.dataclass(frozen=True)
class Style:
    level: Level
    sizes: tuple = (2, 3)

    def shade(self):
        return 40 * self.level + len(repr(self))


@rlkit.packplot
def shaded(style, level, filename):
    assert isinstance(style, Style) and level is Level.HIGH
    Image.new("L", style.sizes, style.shade()).save(filename)


def test_dataclasses_and_enums_are_arguments_like_any_other():
    shaded(Style(Level.LOW | Level.HIGH), Level.HIGH, "figure.png")
    data = rlkit.retrieve_data("figure.png")
    assert dataclasses.is_dataclass(data["style"]) and type(data["style"]).__name__ == "Style"
    assert (data["style"].level.value, data["style"].sizes) == (3, (2, 3))
    assert isinstance(data["level"], enum.Enum) and data["level"].name == "HIGH"
    rlkit.retrieve_plot("figure.png", "again.png")
    assert np.array_equal(pixels("again.png"), pixels("figure.png"))


def test_a_helper_whose_file_has_been_edited_is_refused(script):
    Path("helper.py").write_text("def shade(): return 1\n")
    said = script(
        textwrap.dedent("""
            import helper, PIL.Image, rlkit
            open("helper.py", "w").write("def shade(): return 200")
            rlkit.packplot(lambda filename: PIL.Image.new("L", (1, 1), helper.shade()).save(filename))("a.png")
        """),
        code=1,
    ).stderr
    assert "`shade` has no source in" in said and "edited since it ran" in said


def test_what_pyplot_had_before_the_call_gives_a_warning(script):
    said = script("""
        import matplotlib.pyplot as plt, rlkit
        draw = rlkit.packplot(lambda y, filename: (plt.plot(y), plt.savefig(filename)))
        draw([1, 2], "a.png"), draw([2, 1], "b.png")
        rlkit.packplot(lambda filename: (plt.figure(), plt.savefig(filename), plt.close()))("c.png")
    """).stderr
    assert "b.png has what was in pyplot's figure" in said and said.count("UserWarning") == 1


def test_matplotlib_s_styles_and_the_variables_of_a_query_come_along(script):
    script("""
        import argparse, matplotlib as mpl, matplotlib.pyplot as plt, pandas as pd, rlkit

        # As seaborn's themes do.
        mpl.colors.get_named_colors_mapping()["b"] = (0.3, 0.4, 0.7)
        mpl.colormaps.register(mpl.colormaps["jet"].reversed("mine"))
        RC = {"axes.prop_cycle": plt.cycler(color=["red", "green"]) + plt.cycler(lw=[1, 5])}
        TICKS, NORM = mpl.ticker.FuncFormatter(lambda x, _: f"{x * LOW}k"), mpl.colors.LogNorm(1, 9)
        FONT, LOW = mpl.font_manager.FontProperties(size=30), 2
        LEAST = 1

        @rlkit.packplot
        def draw(frame, args, filename):
            with plt.rc_context(RC):
                axes, rows = plt.subplots()[1], frame.query("@LEAST < x < @args.most")
                axes.plot(rows.x, "b"), axes.plot(frame.x), axes.plot(frame.x * 2)
                axes.scatter(frame.x, frame.x, c=frame.x, cmap="mine", norm=NORM)
                axes.xaxis.set_major_formatter(TICKS)
                axes.set_title(args.title, fontproperties=FONT)
                plt.savefig(filename)

        for name in ("a.png", "b.png"):
            draw(pd.DataFrame({"x": [1, 2, 3, 4]}), argparse.Namespace(most=4, title="t"), name)
    """)
    for name in ("a.png", "b.png"):
        rlkit.retrieve_plot(name, "again.png")
        assert np.array_equal(pixels("again.png"), pixels(name))
