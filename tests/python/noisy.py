"""Environments that draw from every common generator but their `np_random`."""

import multiprocessing
import random
import sys
from random import gauss

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MODULE = np.random.default_rng(1)

# Each makes, for one copy, a function that gives a random number.
SOURCES = {
    "numpy": lambda env: np.random.normal,
    "scipy": lambda env: __import__("scipy.stats").stats.norm.rvs,
    "python": lambda env: lambda: random.random() + random.randint(0, 9) + gauss(0, 1),
    "class_space": lambda env: lambda: env.observation_space.sample()[0],
    "new_space": lambda env: lambda: spaces.Dict(x=spaces.Discrete(99)).sample()["x"],
    "seeded_space": lambda env: env.keep(spaces.Box(0, 1, (), seed=3)).sample,
    "unseeded_generator": lambda env: env.keep(np.random.default_rng()).random,
    "seeded_legacy": lambda env: env.keep(np.random.RandomState(4)).normal,
    "unseeded_python": lambda env: env.keep(random.Random()).random,
    "lazy_np_random": lambda env: lambda: env.np_random.random(),
    "module": lambda env: MODULE.random,
    "torch": lambda env: lambda: __import__("torch").randn(()).item(),
    "torch_generator": lambda env: env.torch_generator(),
    "torch_gpu": lambda env: draw_on_gpu,
    "torch_imported": lambda env: __import__("torch") and (lambda: 0),
}


def draw_on_gpu():
    """Without a GPU, a generator stands in for its one, and CUDA's start is acted out."""
    import torch

    cuda = torch.cuda
    if cuda.is_available():
        return torch.rand((), device="cuda").item()
    if not cuda.default_generators:
        cuda.default_generators = (torch.Generator(),)
        for call, _ in cuda._queued_calls:
            if call.__module__ != cuda.__name__:
                call()
    return torch.rand((), generator=cuda.default_generators[0]).item()


class Parts:
    def __init__(self):
        self.kept = []


class Noisy(gym.Env):
    """Its `reset` ignores the seed. With `hidden`, noise shows only when the episode ends."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, sources, hidden=False):
        self.parts, self.hidden = Parts(), hidden
        self.uses_numpy = not {"numpy", "scipy"}.isdisjoint(sources)
        self.draws = [SOURCES[name](self) for name in sources]
        # As a maze that is laid out once.
        self.layout = sum(float(draw()) for draw in self.draws if "lazy_np_random" not in sources)
        assert "torch" not in sys.modules or any("torch" in name for name in sources)

    def keep(self, generator):
        self.parts.kept.append(generator)
        return generator

    def torch_generator(self):
        import torch

        generator = self.keep(torch.Generator().manual_seed(5))
        return lambda: torch.rand((), generator=generator).item()

    def see(self):
        self.noise += sum(float(draw()) for draw in self.draws)
        shown = 0 if self.hidden and self.t < 13 else np.sin(self.noise + self.layout)
        return np.float32([shown, self.t / 13])

    def reset(self, *, seed=None, options=None):
        self.t, self.noise = 0, 0.0
        return self.see(), {}

    def step(self, action):
        self.t += 1
        seen = self.see()
        # Only those that draw from NumPy's global generator pay for having their own.
        assert (type(np.random.get_bit_generator()) is np.random.MT19937) == self.uses_numpy
        return seen, float(seen[0] * action), False, self.t == 13, {}


class LateOnGpu(Noisy):
    """It imports torch at once, but starts CUDA only at a step."""

    def __init__(self):
        super().__init__(["torch_imported"])

    def step(self, action):
        self.noise += draw_on_gpu()
        return super().step(action)


class Telling(gym.Env):
    """Writes down the first numbers of each episode."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(0, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        numbers = random.random(), np.random.random(), self.action_space.sample()[0]
        with open("numbers", "a") as file:
            file.write("".join(f"{number}\n" for number in numbers))
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), 0.0, True, False, {}


class Classic(Telling):
    """Seeds the global generators itself, and must get the numbers that it would get alone."""

    def __init__(self, by):
        self.by = by

    def reset(self, *, seed=None, options=None):
        if self.by == "seed":
            np.random.seed(seed)
        else:
            np.random.set_state(np.random.RandomState(seed).get_state())
        random.seed(seed)
        self.alone, self.t = (random.Random(seed), np.random.RandomState(seed)), 0
        return np.zeros(1), {}

    def step(self, action):
        self.t += 1
        assert [random.random(), np.random.random()] == [
            generator.random() for generator in self.alone
        ]
        return np.zeros(1), 0.0, self.t == 5, False, {}


class Forking(Telling):
    """Has two processes write down a number each."""

    def reset(self, *, seed=None, options=None):
        def tell():
            with open("forked", "a") as file:
                file.write(f"{random.random()} {np.random.default_rng().random()}\n")

        for _ in range(2):
            (child := multiprocessing.get_context("fork").Process(target=tell)).start()
            child.join()
        return np.zeros(1), {}
