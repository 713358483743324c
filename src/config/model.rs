//! The network's shape.

use super::Config;
use super::check::MILLION;
use crate::Result;

section! {
    /// The `model` keys.
    ModelConfig {
        /// The width of each hidden layer.
        hidden: Vec<usize> = vec![64, 64],
        /// The function after each hidden layer.
        activation: Activation = Activation::Tanh,
        /// Layer normalisation after each activation.
        layer_norm: bool = false,
        /// One trunk for policy and value.
        shared: bool = false,
        /// The mean action is a tanh, scaled to the action bounds.
        squash: bool = false,
        /// Where the standard deviation of continuous actions comes from.
        std: StdKind = StdKind::Free,
        /// The standard deviation at the start.
        init_std: f64 = 1.0,
        /// The value is this times the value head's output.
        value_scale: f64 = 1.0,
        /// LSTM units; 0 for none.
        lstm: usize = 0,
        /// What an image goes through first.
        cnn: CnnConfig = CnnConfig::default(),
        /// The entries of a Dict observation that each go through a CNN.
        images: Vec<String> = vec![],
        /// The entries of a Dict observation that only the critics see.
        critic_only: Vec<String> = vec![],
        /// Where the critics differ from the policy.
        critic: CriticConfig = CriticConfig::default(),
        /// What the factors of a layer's products are rounded to.
        precision: Precision = Precision::F32,
    }
}

section! {
    /// The `model.cnn` keys.
    CnnConfig {
        /// Each convolution's filters, kernel size and stride.
        layers: Vec<Vec<usize>> = vec![vec![32, 8, 4], vec![64, 4, 2], vec![64, 3, 1]],
        /// The width of the dense layer after them.
        features: usize = 512,
        /// This is taken from each pixel, which is from 0 to 255.
        pixel_mean: f64 = 0.0,
        /// The rest is divided by this.
        pixel_std: f64 = 255.0,
    }
}

choice! {
    /// `model.precision`.
    Precision {
        /// Not at all.
        F32,
        /// To 8 significant bits. Sums and weights stay in f32.
        Bf16,
    }
}

section! {
    /// The `model.critic` keys. `None` is as the policy has it.
    CriticConfig {
        /// The width of each hidden layer.
        hidden: Option<Vec<usize>> = None,
        /// Layer normalisation after each activation.
        layer_norm: Option<bool> = None,
        /// The critics see each action times this.
        action_scale: f64 = 1.0,
    }
}

choice! {
    /// `model.activation`.
    Activation {
        /// The hyperbolic tangent.
        Tanh,
        /// `max(x, 0)`.
        Relu,
        /// `max(x, 0.01 x)`.
        LeakyRelu,
        /// `x` above zero, and `exp(x) - 1` below.
        Elu,
        /// `x sigmoid(x)`.
        Silu,
    }
}

choice! {
    /// `model.std`.
    StdKind {
        /// A learnt constant for each action dimension.
        Free,
        /// `2 * init_std` times a sigmoid of the trunk's output.
        State,
    }
}

impl CnnConfig {
    pub(crate) fn is_usual(&self) -> bool {
        serde_json::json!(self) == serde_json::json!(Self::default())
    }

    /// As `[filters, kernel, stride]`.
    pub(crate) fn convolutions(&self) -> impl DoubleEndedIterator<Item = [usize; 3]> {
        self.layers.iter().filter_map(|layer| layer[..].try_into().ok())
    }

    /// The least height and width that leave the last convolution a pixel.
    pub(crate) fn least_side(&self) -> usize {
        let before = |side: usize, [_, kernel, stride]: [usize; 3]| {
            (side - 1).saturating_mul(stride).saturating_add(kernel)
        };
        self.convolutions().rev().fold(1, before)
    }

    fn check(&self, config: &Config) -> Result<()> {
        let (key, count) = ("model.cnn.layers", self.layers.len());
        config.require((1..=256).contains(&count), key, "from 1 to 256 layers", count)?;
        for layer in &self.layers {
            let what = "a list of [filters, kernel, stride]";
            config.require(layer.len() == 3, key, what, format_args!("{layer:?}"))?;
            layer.iter().try_for_each(|&number| config.check_count(key, number, 1..=MILLION))?;
        }
        for (key, least, value) in [("mean", 0.0, self.pixel_mean), ("std", 1.0, self.pixel_std)] {
            let (key, what) =
                (format!("model.cnn.pixel_{key}"), format!("from {least} to 255, as pixels are"));
            config.require(
                (least..=255.0).contains(&value),
                &key,
                what,
                format_args!("{value:?}"),
            )?;
        }
        config.check_count("model.cnn.features", self.features, 1..=MILLION)
    }
}

impl ModelConfig {
    /// These keys, as they apply to a critic.
    pub(crate) fn of_critic(&self) -> Self {
        let CriticConfig { hidden, layer_norm, .. } = self.critic.clone();
        let (hidden, layer_norm) =
            (hidden.unwrap_or_else(|| self.hidden.clone()), layer_norm.unwrap_or(self.layer_norm));
        Self { hidden, layer_norm, ..self.clone() }
    }

    pub(super) fn check(&self, config: &Config) -> Result<()> {
        let critic = self.critic.hidden.as_deref().unwrap_or_default();
        for (key, widths) in [("model.hidden", &self.hidden[..]), ("model.critic.hidden", critic)] {
            config.require(widths.len() <= 256, key, "at most 256 layers", widths.len())?;
            widths.iter().try_for_each(|&width| config.check_count(key, width, 1..=MILLION))?;
        }
        self.cnn.check(config)?;
        let own = self.of_critic();
        let differs = (&own.hidden, own.layer_norm) != (&self.hidden, self.layer_norm);
        for (key, is_set) in
            [("model.critic_only", !self.critic_only.is_empty()), ("model.critic", differs)]
        {
            if is_set && self.shared {
                let problem = format!(
                    "`{key}` needs a trunk for the value alone, but `model.shared` is true"
                );
                return Err(config
                    .refuse(&[key, "model.shared"], problem)
                    .hint("set model.shared=false"));
            }
        }
        config.check_count("model.lstm", self.lstm, 0..=MILLION)?;
        config.check_positive("model.init_std", self.init_std)?;
        config.check_positive("model.critic.action_scale", self.critic.action_scale)?;
        config.check_positive("model.value_scale", self.value_scale)
    }
}
