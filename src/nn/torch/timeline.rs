//! The LSTM, over rows that follow each other in time.

use tch::{Device, Tensor};

use super::Result;
use super::transfer::upload;

/// How rows of features follow each other in time.
pub(crate) struct Timeline {
    widths: Vec<i64>,
    /// For each step at which an episode starts, a column that is 0 there and 1 elsewhere.
    keeps: Vec<Option<Tensor>>,
}

impl Timeline {
    /// `starts` is in the order of [`Sequences`](crate::nn::Sequences).
    pub fn new(widths: &[usize], starts: &[bool], device: Device) -> Result<Self> {
        let mut keeps: Vec<_> = widths.iter().map(|_| None).collect();
        if starts.contains(&true) {
            let all: Vec<f32> = starts.iter().map(|&start| f32::from(!start)).collect();
            let (all, mut first) = (upload(&all, &[-1, 1], device)?, 0);
            for (keep, &width) in keeps.iter_mut().zip(widths) {
                if starts[first..first + width].contains(&true) {
                    *keep = Some(all.f_narrow(0, first as i64, width as i64)?);
                }
                first += width;
            }
        }
        Ok(Self { widths: widths.iter().map(|&width| width as i64).collect(), keeps })
    }

    /// Runs an LSTM over `inputs`, which are its gates before the recurrent term. `state` is
    /// `[2, sequences, units]`, hidden then cell. Gives every hidden state, and the last state.
    pub fn unroll(
        &self,
        inputs: &Tensor,
        recurrent: &Tensor,
        state: &Tensor,
    ) -> Result<(Tensor, [Tensor; 2])> {
        let mut state = [state.f_get(0)?, state.f_get(1)?];
        let (mut outputs, mut going) = (vec![], self.widths[0]);
        let steps = inputs.f_split_with_sizes(&self.widths[..], 0)?;
        for ((input, &width), keep) in steps.iter().zip(&self.widths).zip(&self.keeps) {
            for half in &mut state {
                if width < going {
                    *half = half.f_narrow(0, 0, width)?;
                }
                if let Some(keep) = keep {
                    *half = half.f_mul(keep)?;
                }
            }
            going = width;
            let gates = input.f_addmm(&state[0], recurrent)?.f_chunk(4, 1)?;
            let kept = gates[1].f_sigmoid()?.f_mul(&state[1])?;
            let cell = kept.f_addcmul(&gates[0].f_sigmoid()?, &gates[2].f_tanh()?)?;
            let hidden = gates[3].f_sigmoid()?.f_mul(&cell.f_tanh()?)?;
            outputs.push(hidden.shallow_clone());
            state = [hidden, cell];
        }
        Ok((Tensor::f_cat(&outputs, 0)?, state))
    }
}
