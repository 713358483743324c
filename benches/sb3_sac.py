"""Prints the seconds that Stable-Baselines3's SAC, on its defaults, takes for 1,000 steps of Hopper.

They come after its warm-up, so each has an update. It may use every core.
"""

import time

from stable_baselines3 import SAC

model = SAC("MlpPolicy", "Hopper-v5", device="cpu", seed=0).learn(200)
started = time.perf_counter()
model.learn(1000, reset_num_timesteps=False)
print(time.perf_counter() - started)
