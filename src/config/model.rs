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
        /// Where the critics differ from the policy.
        critic: CriticConfig = CriticConfig::default(),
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
        config.check_count("model.lstm", self.lstm, 0..=MILLION)?;
        config.check_positive("model.init_std", self.init_std)?;
        config.check_positive("model.critic.action_scale", self.critic.action_scale)?;
        config.check_positive("model.value_scale", self.value_scale)
    }
}
