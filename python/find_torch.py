"""Ends its output with a line that is PyTorch's folder, or empty. Importing it would take seconds."""

import sys

# Under `python -c`, a torch.py in the working folder would come first.
sys.path[:] = filter(None, sys.path)

import importlib.util
import os

spec = importlib.util.find_spec("torch")
folder = os.path.dirname(spec.origin) if spec and spec.origin else ""
print(flush=True)
sys.stdout.buffer.write(os.fsencode(folder))
