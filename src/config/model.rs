//! The network's shape.

use serde_json::{Map, Value};

use super::Config;
use super::check::MILLION;
use crate::Result;

/// `(mean, std)` for reading pixels from 0 to 1.
pub(crate) const PLAIN_PIXELS: (f32, f32) = (0.0, 255.0);
/// Of `init_std`, in half the distance between the bounds. More is surely meant in another unit.
const MOST_DEVIATION: f64 = 10.0;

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
        /// The standard deviation at the start, in the units that `normalize.actions` gives.
        init_std: f64 = 1.0,
        /// The value is this times the value head's output.
        value_scale: f64 = 1.0,
        /// LSTM units; 0 for none.
        lstm: usize = 0,
        /// A `torch.nn.Module` that observations go through first, as `FILE.py:Class` or `module:Class`.
        module: Option<String> = None,
        /// Keyword arguments for that.
        kwargs: Map<String, Value> = Map::new(),
        /// Without a module, what an image goes through first.
        cnn: CnnConfig = CnnConfig::default(),
        /// The entries of a Dict observation that each go through a CNN. `None` is every image.
        images: Option<Vec<String>> = None,
        /// The entries of a Dict observation that only the critics see. `None` is any `critic` beside
        /// `policy` or `actor`.
        critic_only: Option<Vec<String>> = None,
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
        /// This is taken from each pixel, which is from 0 to 255. Without either key, pixels are
        /// standardised as `normalize.observations` says.
        pixel_mean: Option<f64> = None,
        /// The rest is divided by this.
        pixel_std: Option<f64> = None,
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
        /// How many values a critic's histogram is over. With 1, it gives the mean alone.
        atoms: usize = 1,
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
        /// `x` times the share of a standard normal distribution that lies below it.
        Gelu,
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
        let usual = Self::default();
        (&self.layers, self.features) == (&usual.layers, usual.features)
            && self.fixed_pixels().is_none_or(|scaling| scaling == PLAIN_PIXELS)
    }

    /// `(mean, std)`, if either is given.
    pub(crate) fn fixed_pixels(&self) -> Option<(f32, f32)> {
        let [mean, std] = [self.pixel_mean, self.pixel_std].map(|given| given.map(|x| x as f32));
        mean.or(std).map(|_| (mean.unwrap_or(PLAIN_PIXELS.0), std.unwrap_or(PLAIN_PIXELS.1)))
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

    /// From this side on, pixels are an image. One that is too small for a larger CNN than the usual one is
    /// refused, not flattened.
    pub(crate) fn least_image_side(&self) -> usize {
        self.least_side().min(Self::default().least_side())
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
            let Some(value) = value else { continue };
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
        config.check_code("model.module", self.module.as_deref(), "Class")?;
        if self.module.is_none() && !self.kwargs.is_empty() {
            let problem = "`model.kwargs` is for a `model.module`, but there is none";
            return Err(config.refuse(&["model.kwargs"], problem));
        }
        let of_critic = self.of_critic();
        let differs = (&of_critic.hidden, of_critic.layer_norm) != (&self.hidden, self.layer_norm);
        let hides = self.critic_only.as_ref().is_some_and(|names| !names.is_empty());
        for (key, is_set) in [("model.critic_only", hides), ("model.critic", differs)] {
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
        if config.normalize.actions && self.init_std > MOST_DEVIATION {
            let problem = format!(
                "`model.init_std` is {}, but counts in half the distance between an action's bounds",
                self.init_std
            );
            let hint =
                "leave it out; or set normalize.actions=false for the environment's own units";
            return Err(config.refuse(&["model.init_std"], problem).hint(hint));
        }
        config.check_positive("model.critic.action_scale", self.critic.action_scale)?;
        // With fewer, a target's spread would reach past the last atom, and lose its mean.
        let (atoms, what) = (self.critic.atoms, "1, or from 16 to 1,024");
        config.require(matches!(atoms, 1 | 16..=1024), "model.critic.atoms", what, atoms)?;
        config.check_positive("model.value_scale", self.value_scale)
    }
}
