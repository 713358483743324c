#!/usr/bin/env bash
# The `run` of scripts/bundle-for-gpu: checks the devices, times the backends, and trains each
# built-in environment. Usage: run [DEVICE], where DEVICE is cuda:0 by default.
set -uo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
device=${1:-cuda:0} status=0
RLKIT_RUNS_DIR=$(mktemp -d)
export RLKIT_RUNS_DIR
trap 'rm -rf "$RLKIT_RUNS_DIR"' EXIT

"$here/rlkit" devices --check || status=1
# A device that cannot train at all would fail every step below in the same way.
"$here/rlkit" --json train --config pendulum steps=1 backend=torch "devices=[$device]" >/dev/null || exit
python3 -B "$here/backends.py" --rlkit "$here/rlkit" --device "$device" --no-sb3 || status=1

printf '\n| preset on %s | steps/s | return |\n| --- | ---: | ---: |\n' "$device"
for preset in catch recall pendulum cartpole acrobot mountaincar mountaincar-continuous \
    pendulum-sac pendulum-td3 cartpole-dqn; do
    "$here/rlkit" --json train --config "$preset" backend=torch "devices=[$device]" log.curve=false |
        python3 -c '
import json, sys
run = json.load(sys.stdin)
rate, score = run["steps"] / run["seconds"], run["evaluation"]["return_mean"]
print(f"| {sys.argv[1]} | {rate:,.0f} | {score:.2f} |")' "$preset" || status=1
done
exit $status
