import sys
from pathlib import Path

import pytest

WRITES = """
import subprocess, sys, pathlib
pathlib.Path("a.txt").write_text("unguarded")
import rlkit.never_overwrite
assert "numpy" not in sys.modules
open("a.txt", "w").write("first")
subprocess.run([sys.executable, "-c", "open('a.txt', 'w').write('second')"], check=True, env={})
subprocess.run(f"{sys.executable} -c \\"open('a.txt', 'w').write('third')\\"", check=True, shell=True)
open("a.txt", "a").write(", and more")
"""


def contents(command, name):
    return [Path(version["path"]).read_text() for version in command("files", "versions", name)]


def test_it_covers_the_rest_of_the_script_and_its_children(command, script):
    assert script(WRITES).stderr.count("kept the old") == 3
    assert contents(command, "a.txt") == ["unguarded", "first", "second", "third, and more"]


@pytest.mark.parametrize("under", [[], ["files", "guard", "--", sys.executable]])
def test_a_figure_is_kept_once_beside_the_guard(command, script, under):
    script("""
        import rlkit.never_overwrite, rlkit, PIL.Image, sys
        draw = rlkit.packplot(lambda x, filename: PIL.Image.new("L", (1, 1)).save(filename))
        for x in range(3):
            draw(x, "a.png")
        print(sum(type(own).__name__ == "AfterImport" for own in sys.meta_path))
    """)
    if under:
        assert command(*under, "script.py") == 1
    assert len(command("files", "versions", "a.png")) == (6 if under else 3)
