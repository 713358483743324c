"""Trains on a real Ray cluster. Usage: ray_checks.py RLKIT, in an empty folder."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from ray_cluster import add_node, two_nodes

import yaml

RLKIT = sys.argv[1]
OWN_ENVIRONMENT = """
import gymnasium
from shaping import BONUS

def make():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: r + BONUS)
"""


def start(name, *arguments):
    with open(f"{name}.err", "w") as errors:
        command = [RLKIT, "train", "--json", "--id", name, "log.curve=false", *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors)


def finish(name, process, code=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == code, f"{name}: {process.returncode}\n{read(f'{name}.err')}"
    return json.loads(output) if output else None


def train(name, *arguments):
    return finish(name, start(name, *arguments))


def read(path):
    return Path(path).read_text() if Path(path).exists() else ""


def wait_for(what, condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def cluster_pids():
    """The workers and relays in this network namespace."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command = (process / "cmdline").read_bytes()
            here = os.readlink(process / "ns/net") == os.readlink("/proc/self/ns/net")
        except OSError:
            continue
        if here and (command.endswith(b"\0ray-worker\0") or b"class Relay" in command):
            found.append(process.name)
    return found


def same_bits_with_own_files_and_merged_gradients(ray):
    Path("project").mkdir()
    Path("project/own.py").write_text(OWN_ENVIRONMENT)
    Path("project/shaping.py").write_text("BONUS = 0.5\n")
    config = ["--env", "project/own.py:make", "steps=4096", "workers.merge=gradients"]
    on_ray, on_threads = train("own-ray", *config, *ray), train("own-threads", *config)
    assert on_ray["weights_sha256"] == on_threads["weights_sha256"]


def c_and_a_robot_s_model_reach_the_nodes(ray):
    examples = Path(__file__).parents[2] / "examples"
    Path("own").mkdir()
    for name in ("cartpole.c", "pogo.py", "pogo.xml"):
        shutil.copy(examples / name, "own")
    for name, more in (("cartpole.c", []), ("pogo.py", ["env.vector=true"])):
        config = [f"--env=own/{name}", "steps=2048", "eval.episodes=0", *more]
        on_ray, on_threads = train(f"{name}-ray", *config, *ray), train(f"{name}-threads", *config)
        assert on_ray["weights_sha256"] == on_threads["weights_sha256"]


def async_learns(ray):
    summary = train("async", "--config", "pendulum-async.yaml", "eval.episodes=200", *ray)
    assert summary["evaluation"]["return_mean"] > -300, summary


def same_bits_after_a_node_is_killed(ray, cluster, node):
    """In the middle of episodes, which the new worker has to replay."""
    shutil.copy(Path(__file__).with_name("environments.py"), ".")
    gate = Path("gate").resolve()
    gate.touch()
    config = ["--env=environments.py:Walk", f"env.kwargs={{fault: wait, at: 200, gate: {gate}}}"]
    config += ["steps=8192", "workers={envs: 4, rollout: 32}"]
    process = start("killed", *config, *ray)
    wait_for("the workers to reach the gate", Path("waiting").exists)
    cluster.remove_node(node, allow_graceful=False)
    gate.unlink()
    wait_for("a word on the wait", lambda: "waiting for Ray to place 1 more" in read("killed.err"))
    add_node(cluster, num_cpus=1)
    summary = finish("killed", process)
    assert "redoing the round" in read("runs/killed/log.yaml")
    assert summary["weights_sha256"] == train("threads", *config)["weights_sha256"]


def a_curriculum_resumes_as_on_threads(ray):
    for name in ("changing.py", "as_written.py"):
        shutil.copy(Path(__file__).with_name(name), ".")
    config = ["--env=changing.py:Ramp", "env.wrappers=['changing.py:Fading']", "eval.episodes=0"]
    config += ["steps=1024", "workers={envs: 2, rollout: 64}", "checkpoint.every=512"]
    on_threads = train("ramp-threads", *config)
    train("ramp-ray", *config, *ray)
    for checkpoint in sorted(Path("runs/ramp-ray/checkpoints").iterdir()):
        if int(checkpoint.stem) > 512:
            checkpoint.unlink()
    on_ray = train("ramp-ray", *config, *ray)
    assert "from step 512" in read("ramp-ray.err") and "warning" not in read("ramp-ray.err")
    assert on_ray["weights_sha256"] == on_threads["weights_sha256"]


def the_task_is_the_same_on_every_node(ray):
    shutil.copy(Path(__file__).with_name("by_default.py"), ".")
    for name in ("DrawnAtImport", "GetsHarder"):
        config = [f"--env=by_default.py:{name}", "steps=2048", "workers={envs: 4, rollout: 64}"]
        on_ray, on_threads = train(f"{name}-ray", *config, *ray), train(f"{name}-threads", *config)
        assert all(on_ray[key] == on_threads[key] for key in ("weights_sha256", "evaluation"))


def off_policy_has_the_same_bits(ray):
    config = ["--config=pendulum-apex", "workers.sync=lockstep", "steps=3072", "eval.episodes=0"]
    on_ray, on_threads = train("td3-ray", *config, *ray), train("td3-threads", *config)
    assert on_ray["weights_sha256"] == on_threads["weights_sha256"]


def a_stored_module_and_loss_reach_the_nodes(ray):
    stored, sums = Path(__file__).parents[1] / "fixtures/checkpoint-format-2/module", []
    for name, where in [("module-ray", ray), ("module-threads", [])]:
        shutil.copytree(stored, name)
        resume = [RLKIT, "train", "--json", f"--resume=./{name}", "steps=512", *where]
        sums.append(json.loads(subprocess.check_output(resume, timeout=300))["weights_sha256"])
    assert sums[0] == sums[1]


def hindsight_has_the_same_bits_and_resumes(ray):
    shutil.copy(Path(__file__).with_name("goals.py"), ".")
    config = ["--env=goals.py:Point", "algorithm=sac", "sac.schedule=constant", "eval.episodes=0"]
    config += ["replay={warmup: 256, her: true}", "sac.batch=32"]
    train("her-ray", *config, "steps=512", *ray)
    resume = [RLKIT, "train", "--json", "--resume=her-ray", "steps=1024", *ray]
    resumed = json.loads(subprocess.check_output(resume, timeout=300))
    assert resumed["weights_sha256"] == train("her", *config, "steps=1024")["weights_sha256"]


def apex_replaces_an_actor_and_keeps_its_buffer(ray):
    config = ["--config=mountaincar-apex", "steps=1e9", "dqn.batch=32", "checkpoint.seconds=0.1"]
    process, log = start("apex", *config, *ray), "runs/apex/log.yaml"
    wait_for("a checkpoint", lambda: "event: checkpoint" in read(log))
    actor = next(
        pid for pid in cluster_pids() if read(f"/proc/{pid}/cmdline").endswith("ray-worker\0")
    )
    os.kill(int(actor), signal.SIGKILL)
    wait_for("more steps", lambda: read(log).partition("redoing")[2].count("event: checkpoint") > 2)
    process.send_signal(signal.SIGTERM)
    finish("apex", process, 143)
    last = [e for e in yaml.safe_load(read(log))["events"] if e["event"] == "progress"][-1]
    assert last["replay_size"] >= min(last["step"], 1e6), last
    wait_for("the workers to end", lambda: not cluster_pids())


def nothing_outlives_the_driver(ray):
    for number in (signal.SIGTERM, signal.SIGKILL):
        name = number.name
        process = start(name, "--config", "pendulum.yaml", "steps=1e9", *ray)
        wait_for("progress", lambda name=name: "event: progress" in read(f"runs/{name}/log.yaml"))
        assert len(cluster_pids()) >= 3
        process.send_signal(number)
        finish(name, process, 143 if number == signal.SIGTERM else -9)
        wait_for("the workers to end", lambda: not cluster_pids())


def a_sweep_fills_the_cluster_and_ranks_as_on_threads(ray):
    command = [RLKIT, "sweep", "--json", "--config=cartpole.yaml", "--seeds=2"]
    command += ["steps=4096", "workers.count=1"]
    on_ray, on_threads = (
        subprocess.run([*command, *flags], capture_output=True, text=True, check=True, timeout=300)
        for flags in ([*ray, "--id=spread"], ["--jobs=1"])
    )
    assert "2 at a time" in on_ray.stderr and "--ray=" in read("runs/spread-1/log.yaml")
    [spread], [local] = (json.loads(result.stdout)["groups"] for result in (on_ray, on_threads))
    assert len(spread["values"]) == 2 and spread["values"] == local["values"]


def a_search_tries_the_same_trials_as_on_threads(ray):
    command = [RLKIT, "tune", "--json", "--config=cartpole.yaml", "--trials=2", "--seeds=1"]
    command += ["steps=1024", "workers.count=1", "workers.rollout=64"]
    on_ray, on_threads = (
        json.loads(subprocess.check_output([*command, *flags], timeout=300))
        for flags in ([*ray, "--id=search"], [])
    )
    assert "--ray=" in read("runs/search/trial-001/log.yaml")
    assert (on_ray["trials"], on_ray["best"]) == (on_threads["trials"], on_threads["best"])


def agents_in_several_processes_have_the_same_bits(ray):
    for name in ("teams.py", "batched.py", "environments.py"):
        shutil.copy(Path(__file__).with_name(name), name)
    config = ["--env=teams.py:Relay", "steps=512", "workers.envs=2", "eval.episodes=0"]
    on_ray = train("agents-ray", *config, "workers.processes=2", *ray)
    assert on_ray["weights_sha256"] == train("agents-threads", *config)["weights_sha256"]


def five_workers_find_room_on_two_gpus(ray, cluster):
    """Ray's GPUs are only numbers here. Once placed, each worker finds that it has no real one."""
    node = add_node(cluster, num_cpus=5, num_gpus=2)
    config = ["--config", "pendulum.yaml", "workers.count=5", "devices=[cuda:0, cuda:1]"]
    finish("gpus", start("gpus", *config, *ray), 2)
    assert "worker 0 on Ray" in read("gpus.err"), read("gpus.err")
    cluster.remove_node(node)


def wrong_addresses_are_refused():
    for address, cause in (("local", "HOST:PORT"), ("127.0.0.1:1", "refused")):
        finish("wrong", start("wrong", "--config", "pendulum.yaml", "--ray", address), 2)
        assert cause in read("wrong.err") and not Path("runs/wrong").exists()


with two_nodes() as (cluster, node):
    ray = ["--ray", cluster.address]
    wrong_addresses_are_refused()
    same_bits_with_own_files_and_merged_gradients(ray)
    c_and_a_robot_s_model_reach_the_nodes(ray)
    async_learns(["--ray", "auto"])
    a_sweep_fills_the_cluster_and_ranks_as_on_threads(ray)
    a_search_tries_the_same_trials_as_on_threads(ray)
    nothing_outlives_the_driver(ray)
    a_curriculum_resumes_as_on_threads(ray)
    agents_in_several_processes_have_the_same_bits(ray)
    the_task_is_the_same_on_every_node(ray)
    hindsight_has_the_same_bits_and_resumes(ray)
    off_policy_has_the_same_bits(ray)
    a_stored_module_and_loss_reach_the_nodes(ray)
    apex_replaces_an_actor_and_keeps_its_buffer(ray)
    same_bits_after_a_node_is_killed(ray, cluster, node)
    five_workers_find_room_on_two_gpus(ray, cluster)
print("all checks passed")
