//! What a stored config, sweep or search means by a key that it lacks.
//!
//! **No line here ever changes.** A new key gets a line with the value that does what rlkit did
//! without it, whatever its default is. A new default for an old key needs nothing here.

use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::AlgorithmChoice::{self, Dqn, Ppo, Sac, Td3};
use super::defaults::{Keys, todays};
use crate::yaml::{self, Limits};

/// An algorithm takes the lines for the keys that it has.
const OF_ALL: &str = "
seed: 0
steps: 1000000
backend: auto
devices: [cpu]
init_from: null

env.kwargs: {}
env.wrappers: []
env.context: 1
env.timeout: 300.0
env.index_kwarg: null
env.vector: false
env.autoreset: null

data.source: null
data.episodes: 200
data.clone_updates: null
data.noise: 0.05
data.warmup: 0.05
data.hold: 0.5
data.share: 0.5

workers.count: 2
workers.envs: 16
workers.processes: 1
workers.rollout: 64
workers.sync: lockstep
workers.merge: weights

model.hidden: [64, 64]
model.activation: tanh
model.layer_norm: false
model.shared: false
model.squash: false
model.std: free
model.init_std: 1.0
model.value_scale: 1.0
model.lstm: 0
model.module: null
model.kwargs: {}
model.cnn.layers: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
model.cnn.features: 512
model.cnn.pixel_mean: 0.0
model.cnn.pixel_std: 255.0
model.images: []
model.critic_only: []
model.critic.hidden: null
model.critic.layer_norm: null
model.critic.action_scale: 1.0
model.critic.atoms: 1
model.precision: f32

ppo.gamma: 0.99
ppo.lambda: 0.95
ppo.clip: 0.2
ppo.epochs: 4
ppo.minibatch: 256
ppo.lr: 0.001
ppo.schedule: linear
ppo.entropy: 0.0
ppo.value_coef: 0.5
ppo.value_clip: null
ppo.max_grad_norm: 0.5
ppo.target_kl: null
ppo.kl_mode: stop
ppo.sequence: 32
ppo.loss: null

replay.capacity: 1000000
replay.warmup: 5000
replay.n_step: 3
replay.half_life: null
replay.prioritized: false
replay.alpha: 0.6
replay.beta: 0.4
replay.her: false
replay.save: true

sac.gamma: 0.99
sac.lr: 0.001
sac.schedule: linear
sac.batch: 128
sac.updates_per_step: 0.25
sac.tau: 0.01
sac.policy_delay: 2
sac.alpha: 0.02
sac.target_entropy: -0.5
sac.policy_q: min

td3.gamma: 0.99
td3.lr: 0.001
td3.schedule: linear
td3.batch: 128
td3.updates_per_step: 0.25
td3.tau: 0.01
td3.policy_delay: 2
td3.noise: 0.1
td3.target_noise: 0.2
td3.noise_clip: 0.5
td3.preactivation_penalty: 0.0
td3.exploration: fixed

dqn.gamma: 0.99
dqn.lr: 0.001
dqn.schedule: linear
dqn.batch: 128
dqn.updates_per_step: 0.25
dqn.tau: 1.0
dqn.target_every: 250
dqn.munchausen: 0.0
dqn.unit_weights: false
dqn.double: true
dqn.dueling: true
dqn.exploration: anneal
dqn.epsilon: 0.05
dqn.anneal: 0.1

bc.lr: 0.003
bc.schedule: linear
bc.batch: 128

iql.gamma: 0.99
iql.lr: 0.001
iql.schedule: linear
iql.batch: 128
iql.tau: 0.02
iql.expectile: 0.7
iql.beta: 1.0

normalize.observations: true
normalize.flags: false
normalize.rewards: true
normalize.actions: false

eval.every: null
eval.episodes: 20
eval.env.id: null
eval.env.kwargs: {}
eval.env.wrappers: null
eval.env.vector: null

checkpoint.seconds: 60.0
checkpoint.keep: 3
checkpoint.every: null

log.curve: true
log.tensorboard: false
log.env_vars: []
log.info: {}
";

/// Where some algorithms differ from that.
const OF_SOME: [(&[AlgorithmChoice], &str); 4] = [
    (&[Ppo], "{data.hold: 1.0}"),
    (&[Sac, Td3, Dqn], "{workers.envs: 8, workers.rollout: 8, model.activation: relu}"),
    (&[Sac, Td3], "{model.critic.hidden: [128, 128], model.critic.layer_norm: true}"),
    (&[Dqn], "{model.hidden: [128, 128], model.layer_norm: true}"),
];

/// The value of each key that `algorithm` has today.
pub(super) fn of(algorithm: AlgorithmChoice) -> &'static Keys {
    fn read(text: &str) -> Keys {
        let table = yaml::parse(text, "the earlier defaults", Limits::CONFIG).expect("it is YAML");
        serde_json::from_value(table.to_json()).expect("it is a mapping")
    }
    static ALL: LazyLock<[Keys; AlgorithmChoice::COUNT]> = LazyLock::new(|| {
        let common = read(OF_ALL);
        AlgorithmChoice::ALL.map(|algorithm| {
            let specific = OF_SOME.iter().filter(|(some, _)| some.contains(&algorithm));
            let defaults =
                common.clone().into_iter().chain(specific.flat_map(|(_, text)| read(text)));
            defaults.filter(|(key, _)| todays(algorithm).contains_key(key)).collect()
        })
    });
    &ALL[algorithm as usize]
}

/// A config that rlkit stored, with every key that there is today.
pub(super) fn complete(stored: &Value) -> Value {
    let mut config = stored.clone();
    let named = stored["algorithm"].as_str().unwrap_or(Ppo.name());
    let Some(algorithm) = AlgorithmChoice::ALL.into_iter().find(|known| known.name() == named)
    else {
        return config;
    };
    add_missing(&mut config, "algorithm", &named.into());
    if clipped_unasked(stored) {
        add_missing(&mut config, ALE_CLIPPING, &true.into());
    }
    of(algorithm).iter().for_each(|(key, value)| add_missing(&mut config, key, value));
    config
}

const ALE_CLIPPING: &str = "env.kwargs.reward_clipping";

/// Until there was an `env.autoreset`, ALE's batch clipped rewards unless it was told not to. Its
/// argument is not added where `eval.env` would pass it on to another environment.
fn clipped_unasked(stored: &Value) -> bool {
    let (env, evaluated) = (&stored["env"], &stored["eval"]["env"]);
    env.get("autoreset").is_none()
        && env["vector"] == true
        && env["id"].as_str().is_some_and(|id| id.contains("ALE/"))
        && env["kwargs"]["vectorization_mode"].is_null()
        && evaluated["id"].is_null()
        && evaluated["vector"] != false
}

/// The same for a log's config. That of another program's loop stays as it is.
pub(crate) fn with_newer_keys(logged: &Value) -> Value {
    if is_trainers(logged) { complete(logged) } else { logged.clone() }
}

pub(super) fn is_trainers(logged: &Value) -> bool {
    ["env", "workers", "model", "normalize", "eval", "checkpoint", "log"]
        .iter()
        .all(|section| logged[section].is_object())
}

fn add_missing(config: &mut Value, key: &str, value: &Value) {
    let Value::Object(entries) = config else { return };
    match key.split_once('.') {
        Some((section, rest)) => {
            add_missing(entries.entry(section).or_insert(Map::new().into()), rest, value)
        }
        None => drop(entries.entry(key).or_insert_with(|| value.clone())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::{Draft, value_at};

    #[test]
    fn every_key_has_a_line_in_the_form_that_a_log_gives_it() {
        for algorithm in AlgorithmChoice::ALL {
            let stored = Draft::from_json(&json!({"algorithm": algorithm}), "a log").unwrap();
            let logged = stored.resolve(&[""; 0]).unwrap().to_json();
            for key in todays(algorithm).keys() {
                let line = of(algorithm).get(key);
                assert_eq!(line, value_at(&logged, key), "`{key}` needs a line in earlier.rs");
            }
        }
    }

    #[test]
    fn an_older_run_on_ales_batch_goes_on_clipping() {
        let clips = |more: Value| {
            let mut stored = json!({"env": {"id": "ALE/Qbert-v5", "vector": true, "kwargs": {}}});
            stored["env"].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            value_at(&complete(&stored), ALE_CLIPPING).cloned()
        };
        assert_eq!(clips(json!({})), Some(true.into()));
        assert_eq!(clips(json!({"kwargs": {"reward_clipping": false}})), Some(false.into()));
        assert_eq!(clips(json!({"autoreset": null})), None);
        assert_eq!(clips(json!({"vector": false})), None);
    }

    #[test]
    fn only_the_trainers_configs_get_newer_keys_and_only_those_that_they_lack() {
        let older = json!({
            "env": {"id": "X", "kwargs": {"a": 1}}, "workers": {"envs": 3}, "model": {},
            "normalize": {}, "eval": {}, "checkpoint": {}, "log": {},
        });
        let whole = with_newer_keys(&older);
        let found = ["algorithm", "env.kwargs", "workers.envs", "workers.merge", "model.lstm"]
            .map(|key| value_at(&whole, key));
        assert_eq!(json!(found), json!(["ppo", {"a": 1}, 3, "weights", 0]));
        assert!(whole["sac"].is_null());
        let config = json!({"seed": 3, "env": {"id": "X"}});
        assert_eq!(with_newer_keys(&config), config);
    }
}
