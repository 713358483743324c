//! What an evaluation asks of whoever plays.

use crate::Result;
use crate::env::vec_env::{Fault, Stepped, VecEnv};

/// A player with a batch before it.
pub(super) trait Seat {
    /// Takes in the result of a step, unless something in it is unusable.
    fn observe(&mut self, stepped: &Stepped) -> Result<(), Fault>;
    /// On the `stepped` that it has just observed. A row that is absent keeps its action.
    fn act(&mut self, batch: &mut dyn VecEnv, stepped: &Stepped) -> Result<()>;
    /// Within the bounds; choices counted from 0.
    fn chosen(&self) -> &[f32];
}
