"""A figure redraws as it was drawn, or is refused by name; and it holds only what was read."""

import dataclasses
import enum
import random
import runpy
import shutil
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

# Each gives `f{n}`, a function from a number to a number. `{g}` is an earlier one, and `{a}`, `{b}`
# and `{c}` are numbers. The first text goes into the module `m{n}`, and the second into the script.
PIECES = [
    ("", "def times(k):\n return lambda x: k * {g}(x)\np, q = times({a}), times({b})\n"
     "f{n} = (lambda p, q: lambda x: p(x) + 3 * q(x))(p, q)"),
    ("", "def pair():\n n = {a}\n def bump():\n  nonlocal n\n  n += {b}\n return bump, lambda: n\n"
     "bump{n}, peek{n} = pair()\nbump{n}()\ndef f{n}(x):\n bump{n}()\n return {g}(x) + peek{n}()"),
    ("K = 1\ndef f(x): return K * x", "import m{n}\nm{n}.K = {a}\nf{n} = lambda x: m{n}.f({g}(x))"),
    ("K = 1\ndef f(x): return x + K", "import m{n}\nfrom m{n} import K as K{n}\nm{n}.K = {a}\n"
     "def f{n}(x): return m{n}.f({g}(x)) * K{n}"),
    ("def f(x): return 0\ndef h(x): return f(x) + 1",
     "import m{n}\nm{n}.f = lambda x: {g}(x) * {a}\nf{n} = m{n}.h"),
    ("T = {{'k': 1, 'other': 2}}", "import m{n}\nm{n}.T['k'] = {a}\n"
     "def f{n}(x):\n from m{n} import T\n return T['k'] + {g}(x)"),
    ("class C:\n K = 1\n def f(self, x): return self.K * x",
     "from m{n} import C as C{n}\nC{n}.K = {a}\ndef f{n}(x): return C{n}().f({g}(x))"),
    ("", "class C:\n K = 1\n @classmethod\n def f(cls, x): return cls.K + {g}(x)\n"
     "class D(C):\n K = 2\nD.K = {a}\nf{n} = D.f"),
    ("", "class B{n}:\n def __init__(self, k): self.__k = k\n @property\n def k(self): return self.__k\n"
     " def __call__(self, x): return self.k * x\nclass C{n}(B{n}):\n"
     " def __call__(self, x): return super().__call__({g}(x)) + {b}\nf{n} = C{n}({a})"),
    ("", "class C:\n __slots__ = ('k', 'j')\n def f(self, x): return self.k + x\n"
     "c{n} = C()\nc{n}.k = {a}\ndef f{n}(x): return c{n}.f({g}(x))"),
    ("", "def plus(k):\n def decorate(f):\n  @functools.wraps(f)\n"
     "  def inner(*args, **kwargs): return f(*args, **kwargs) + k\n  return inner\n return decorate\n"
     "@plus({a})\ndef f{n}(x): return {g}(x)\nf{n} = plus({b})(f{n})"),
    ("import functools\ndef twice(f):\n return functools.wraps(f)(lambda x: 2 * f(x))",
     "import m{n}\nf{n} = m{n}.twice({g})"),
    ("", "K = {a}\ndef f{n}(x, k=K, *, j=K + 1): return k * {g}(x) + j\nK = {b}"),
    ("", "fs = [lambda x, i=i: i * x for i in ({a}, {b})] + [lambda x: x + {c}, lambda x: x - {c}]\n"
     "f{n} = functools.partial(lambda fs, x: sum(f({g}(x)) * i for i, f in enumerate(fs)), fs)"),
    ("", "@dataclasses.dataclass(frozen=True)\nclass D{n}:\n k: int = {a}\n"
     " more: list = dataclasses.field(default_factory=lambda: [{b}])\n"
     " def f(self, x): return self.k * x + self.more[0]\nd{n} = D{n}({c})\n"
     "def f{n}(x): return dataclasses.replace(d{n}, more=[1]).f(D{n}().f({g}(x)))"),
    ("import enum\nclass E(enum.Enum):\n A, B = {a}, {b} + 20\n def f(self, x): return self.value * x",
     "from m{n} import E as E{n}\ndef f{n}(x): return E{n}.B.f({g}(x)) + len(E{n}) + E{n}({a}).f(1)"),
    ("", "class P{n}(typing.NamedTuple):\n k: int\n j: int = {b}\n def f(self, x): return self.k * x + self.j\n"
     "p{n} = P{n}({a}, 1)\ndef f{n}(x): return p{n}.f(P{n}({c}).f({g}(x)))"),
    ("", "@functools.cache\ndef fib{n}(i): return {a} if i < 2 else fib{n}(i - 1) + fib{n}(i - 2)\n"
     "def f{n}(x): return fib{n}(5) + {g}(x)"),
    ("", "a{n} = b{n} = [{a}]\ndef f{n}(x):\n a{n}.append({b})\n return sum(b{n}) + {g}(x)"),
    ("", "np.random.seed({a})\nrandom.seed({b})\nr{n} = np.random.default_rng({c})\nr{n}.random()\n"
     "def f{n}(x): return {g}(x) + np.random.randint(99) + random.randrange(99) + int(r{n}.integers(99))"),
    ("", "@contextlib.contextmanager\ndef more{n}(k):\n box{n}[0] += k\n yield\n box{n}[0] -= k\n"
     "box{n} = [0]\nf{n} = more{n}({a})(lambda x: {g}(x) + box{n}[0])"),
    ("", "def make():\n def f(x):\n  return {g}(x) + len('''a\n  b\n {c}''')\n return f\nf{n} = make()"),
    ("", "o{n} = argparse.Namespace(k={a}, j={b})\ndef part{n}(o): return o.k\n"
     "def f{n}(x):\n alias = o{n}\n return part{n}(alias) * {g}(x) + getattr(o{n}, 'j', 0)"),
    ("", "o{n} = types.SimpleNamespace(k={a}, j={b})\ndef f{n}(x): return o{n}.k + len(str(o{n})) + {g}(x)"),
]  # fmt: skip
# Each with the name that its refusal has.
UNFAITHFUL = [
    ("lock{n}", "lock{n} = threading.Lock()\ndef f{n}(x):\n with lock{n}: return {g}(x)"),
    ("f{n}", "K{n} = {a}\ndef f{n}(x): return globals()['K{n}'] + {g}(x)"),
    ("f{n}", "exec('def f{n}(x): return {g}(x) + {a}')"),
    ("more{n}", "more{n} = iter(range(99))\ndef f{n}(x): return next(more{n}) + {g}(x)"),
]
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
    for n, (module, text) in enumerate(chosen, 1):
        fields = dict(zip("abc", draw.sample(range(2, 20), 3)), n=n, g=f"f{n - 1}")
        if (module, text) in UNFAITHFUL:
            refused = module.format(**fields)
        elif module:
            (folder / f"m{n}.py").write_text(module.format(**fields) + "\n")
        pieces.append(text.format(**fields))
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
    content = b"".join(own.read_bytes() for own in Path("unpacked").rglob("*") if own.is_file())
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
    """).stderr
    assert "b.png has what was in pyplot's figure" in said and "a.png has" not in said
