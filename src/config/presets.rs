//! The files of configs/, built into the binary.

macro_rules! presets {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../configs/", $name))),)*]
    };
}

/// File name and text. A preset's first line is a comment that says what it is.
pub(crate) const PRESETS: &[(&str, &str)] = presets![
    "general.yaml",
    "pendulum.yaml",
    "pendulum-context.yaml",
    "pendulum-async.yaml",
    "cartpole.yaml",
    "acrobot.yaml",
    "mountaincar.yaml",
    "mountaincar-continuous.yaml",
    "catch.yaml",
    "recall.yaml",
    "lunarlander.yaml",
    "hopper.yaml",
    "walker2d.yaml",
    "halfcheetah.yaml",
    "pong.yaml",
    "pong-small.yaml",
    "pong-ram.yaml",
    "simple-spread.yaml",
    "pendulum-sac.yaml",
    "pendulum-td3.yaml",
    "pendulum-apex.yaml",
    "cartpole-dqn.yaml",
    "acrobot-dqn.yaml",
    "mountaincar-apex.yaml",
    "hopper-sac.yaml",
    "walker2d-sac.yaml",
    "halfcheetah-sac.yaml",
    "humanoid-sac.yaml",
    "ant-sac.yaml",
    "sb3.yaml",
    "cleanrl.yaml",
    "cleanrl-continuous.yaml",
];

/// The preset called `name`, with or without its `.yaml`.
pub(crate) fn find(name: &str) -> Option<(&'static str, &'static str)> {
    PRESETS
        .iter()
        .copied()
        .find(|(file, _)| *file == name || file.strip_suffix(".yaml") == Some(name))
}

/// Whether `text` is the preset that `--config NAME` stands for, built in or as a file of configs/.
pub(crate) fn is_named(text: &str, name: &str) -> bool {
    find(name.strip_prefix("configs/").unwrap_or(name)).is_some_and(|(_, preset)| preset == text)
}
