//! The keys that are in no section. docs/config.md is the reference for all.

use super::*;

section! {
    @read_only
    /// Everything that decides a run. Only the sections of its `algorithm` count, or are written out.
    Config {
        /// A label for lists and figures. Left empty in a file, it becomes `env.id`.
        name: String = String::new(),
        /// Every random number of the run derives from this.
        seed: u64 = 0,
        /// Environment steps of all workers together, rounded up to whole rounds. From data alone, updates.
        steps: u64 = 1_000_000,
        /// How to learn. Its settings are in the section of that name.
        algorithm: AlgorithmChoice = AlgorithmChoice::Ppo,
        /// What computes the network.
        backend: BackendChoice = BackendChoice::Auto,
        /// `cpu` or `cuda:N`. Workers are dealt out over them.
        devices: Vec<String> = vec!["cpu".into()],
        /// A run whose policy and observation normaliser to start from.
        init_from: Option<String> = None,
        /// The environment.
        env: EnvConfig = EnvConfig::default(),
        /// Recorded steps to learn from, or to start from.
        data: DataConfig = DataConfig::default(),
        /// The parallel workers.
        workers: WorkersConfig = WorkersConfig::default(),
        /// The network.
        model: ModelConfig = ModelConfig::default(),
        /// PPO.
        ppo: PpoConfig = PpoConfig::default(),
        /// The replay buffer of SAC, TD3 and DQN.
        replay: ReplayConfig = ReplayConfig::default(),
        /// SAC.
        sac: SacConfig = SacConfig::default(),
        /// TD3.
        td3: Td3Config = Td3Config::default(),
        /// DQN.
        dqn: DqnConfig = DqnConfig::default(),
        /// Behaviour cloning.
        bc: BcConfig = BcConfig::default(),
        /// Implicit Q-learning.
        iql: IqlConfig = IqlConfig::default(),
        /// The running normalisers.
        normalize: NormalizeConfig = NormalizeConfig::default(),
        /// Evaluation during and after training.
        eval: EvalConfig = EvalConfig::default(),
        /// When to save, and what to keep.
        checkpoint: CheckpointConfig = CheckpointConfig::default(),
        /// What the run's folder records.
        log: LogConfig = LogConfig::default(),
        #[doc(hidden)]
        #[serde(skip)]
        origin: Origin = Origin::default(),
    }
}

impl serde::Serialize for Config {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

choice! {
    /// `backend`.
    BackendChoice {
        /// Torch where the devices need it, else native.
        Auto,
        /// rlkit's own SIMD kernels.
        Native,
        /// libtorch.
        Torch,
    }
}

/// The keys, and sections, that a resume may change under any algorithm. None of them alters how a
/// run learns, beyond its rounding.
const ADJUSTABLE: [&str; 11] = [
    "steps",
    "backend",
    "devices",
    "model.precision",
    "env.timeout",
    "env.autoreset",
    "workers.processes",
    "eval.",
    "checkpoint.",
    "log.curve",
    "log.info",
];

impl Config {
    /// With the keys that its algorithm has.
    pub(crate) fn to_json(&self) -> Value {
        macro_rules! fields {
            ($($field:ident),*) => {{
                let Self { $($field,)* origin: _ } = self;
                serde_json::json!({$(stringify!($field): $field),*})
            }};
        }
        let mut tree = fields! {
            name, seed, steps, algorithm, backend, devices, init_from, env, data, workers, model, ppo,
            replay, sac, td3, dqn, bc, iql, normalize, eval, checkpoint, log
        };
        for key in self.algorithm.foreign_keys() {
            let (section, name) = key.rsplit_once('.').unwrap_or(("", key));
            let mut names = section.split_terminator('.');
            if let Some(Value::Object(section)) =
                names.try_fold(&mut tree, |at, name| at.get_mut(name))
            {
                section.shift_remove(name);
            }
        }
        tree
    }

    /// Refuses what no environment could make work.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_steps("steps", Some(self.steps))?;
        self.env.check(self)?;
        self.data.check(self)?;
        self.workers.check(self)?;
        self.model.check(self)?;
        self.check_algorithm()?;
        self.eval.check(self)?;
        self.checkpoint.check(self)?;
        let on_gpu = self.parsed_devices()?.iter().any(|device| *device != Device::Cpu);
        if on_gpu && self.backend == BackendChoice::Native {
            let problem = "this `devices` needs libtorch, but `backend` is native";
            return Err(self.refuse(&["devices"], problem).hint("set backend=auto"));
        }
        Ok(())
    }

    /// Whether a resume may change this dotted key, whatever the algorithm.
    pub(crate) fn is_adjustable(key: &str) -> bool {
        ADJUSTABLE.iter().any(|start| key.starts_with(start))
    }

    /// `steps`, rounded up to whole rounds.
    pub(crate) fn total_steps(&self) -> u64 {
        self.steps.next_multiple_of(if self.is_offline() { 1 } else { self.workers.round() as u64 })
    }

    /// `devices`, never empty.
    pub(crate) fn parsed_devices(&self) -> Result<Vec<Device>> {
        self.require(!self.devices.is_empty(), "devices", "at least one device", "none")?;
        let parse = |name: &String| {
            let index = name.strip_prefix("cuda:").and_then(|index| index.parse().ok());
            match (name.as_str(), index) {
                ("cpu", _) => Ok(Device::Cpu),
                ("cuda", _) => Ok(Device::Cuda(0)),
                (_, Some(index)) => Ok(Device::Cuda(index)),
                _ => Err(self.refuse(
                    &["devices"],
                    format!("`devices` takes cpu or cuda:N, found `{name}`"),
                )),
            }
        };
        self.devices.iter().map(parse).collect()
    }
}
