//! Which kernel each matrix gets, and in what precision.

use super::blocked::Engine;
use super::buffer::Shape;
use super::linear::MOST_DIRECT;
use super::simd::InstructionSet;
use crate::config::Precision;
use crate::{Error, Result};

/// For [`MOST_DIRECT`], where only the blocked kernel has the CPU's widest vectors.
const MOST_DIRECT_IF_NARROWER: usize = 48 * 64;
/// A product less deep gains nothing from bf16. So a small observation is also never rounded.
const LEAST_HALVED_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Engines {
    /// For products in f32.
    pub exact: Engine,
    /// For those in bf16, if it is asked for and can be had.
    pub halved: Option<Engine>,
    pub most_direct: usize,
}

impl Engines {
    pub fn new(set: InstructionSet, precision: Precision) -> Result<Self> {
        let is_forced = InstructionSet::named().is_some();
        let exact = if is_forced { Engine::Plain(set) } else { Engine::widest(set) };
        let halved = match precision {
            Precision::F32 => None,
            Precision::Bf16 => Self::bf16(set)?,
        };
        let most_direct = match exact {
            Engine::Plain(_) => MOST_DIRECT,
            _ => MOST_DIRECT_IF_NARROWER,
        };
        Ok(Self { exact, halved, most_direct })
    }

    /// The CPU's own instruction, unless a narrower `set` is forced or `RLKIT_BF16` asks for emulation.
    pub fn bf16(set: InstructionSet) -> Result<Option<Engine>> {
        match std::env::var_os("RLKIT_BF16").filter(|word| !word.is_empty()) {
            None => {
                Ok(Engine::bf16().filter(|_| set.name() == InstructionSet::available()[0].name()))
            }
            Some(word) if word == "emulate" => Ok(Some(Engine::Emulated(set))),
            Some(word) => Err(Error::input(format!(
                "RLKIT_BF16 is `{}`, but can only be `emulate`",
                word.display()
            ))),
        }
    }

    /// None for the direct kernel.
    pub(super) fn for_matrix(&self, Shape { rows, width }: Shape) -> Option<Engine> {
        let halved = self.halved.filter(|_| rows >= LEAST_HALVED_DEPTH);
        halved.or((rows * width > self.most_direct).then_some(self.exact))
    }
}
