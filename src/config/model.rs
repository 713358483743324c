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

impl ModelConfig {
    pub(super) fn check(&self, config: &Config) -> Result<()> {
        let layers = self.hidden.len();
        config.require(layers <= 256, "model.hidden", "at most 256 layers", layers)?;
        for &width in &self.hidden {
            config.check_count("model.hidden", width, 1..=MILLION)?;
        }
        config.check_count("model.lstm", self.lstm, 0..=MILLION)?;
        config.check_positive("model.init_std", self.init_std)?;
        config.check_positive("model.value_scale", self.value_scale)
    }
}
