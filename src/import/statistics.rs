//! What `VecNormalize.save` writes.

use super::spaces::{Part, Place};
use crate::math::moments::Moments;
use crate::pickle::{Found, Pickle};
use crate::policy::Normalizer;
use crate::terminal::one_line;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Statistics {
    pub normalizer: Option<Normalizer>,
    /// What rewards were divided by.
    pub reward_scale: Option<f32>,
}

fn unreadable() -> Error {
    Error::input("it holds no VecNormalize").hint("give the file that `VecNormalize.save` wrote")
}

impl Statistics {
    /// For these `parts` of an observation with so many `numbers`.
    pub fn read(bytes: &[u8], parts: &[Part], numbers: usize) -> Result<Self> {
        let pickle = Pickle::read(bytes).map_err(|_| unreadable())?;
        let get = |name| pickle.top().get(name).ok_or_else(unreadable);
        let number = |name| get(name)?.number().ok_or_else(unreadable);
        let (epsilon, clip) = (number("epsilon")?, number("clip_obs")? as f32);
        let variance = get("ret_rms")?
            .get("var")
            .and_then(Found::numbers)
            .and_then(|all| all.first().copied());
        let reward_scale = (variance.ok_or_else(unreadable)? + epsilon).sqrt() as f32;
        let reward_scale = (number("norm_reward")? != 0.0).then_some(reward_scale);
        if number("norm_obs")? == 0.0 {
            return Ok(Self { normalizer: None, reward_scale });
        }
        let (mut means, mut variances, mut peers) =
            (vec![0.0; numbers], vec![1.0; numbers], vec![None; numbers]);
        let mut count = 1.0f64;
        for Part { key, place, is_picture, .. } in parts {
            let all = get("obs_rms")?;
            let Some(moments) = (if key.is_empty() { Some(all) } else { all.get(key) }) else {
                continue;
            };
            let [mean, variance, seen] =
                ["mean", "var", "count"].map(|name| moments.get(name).and_then(Found::numbers));
            let ((mean, variance), seen) = mean.zip(variance).zip(seen).ok_or_else(unreadable)?;
            let columns = match place {
                Place::Numbers(columns) if !is_picture => {
                    Vec::from_iter(columns.iter().filter(|&&at| at < numbers))
                }
                _ => {
                    return Err(Error::input(
                        "it standardises each pixel of a picture, which rlkit does not",
                    ));
                }
            };
            if [mean.len(), variance.len()] != [columns.len(); 2] {
                let (of, [had, has]) = (one_line(key), [mean.len(), columns.len()]);
                let problem = format!(
                    "it has moments for {had} numbers, but one frame's observation {of} has {has}"
                );
                return Err(Error::input(problem.replace("  ", " "))
                    .hint("any VecFrameStack has to wrap VecNormalize, not lie inside it"));
            }
            for ((&at, mean), variance) in columns.into_iter().zip(mean).zip(variance) {
                (means[at], variances[at], peers[at]) = (mean, variance, Some(at as u32));
            }
            count = seen.into_iter().fold(count, f64::max).round();
        }
        let m2 = variances.into_iter().map(|variance| variance * count).collect();
        let moments = Moments { count: count as u64, mean: means, m2 };
        Ok(Self {
            normalizer: Some(Normalizer { moments, epsilon, clip, peers, ..Normalizer::new(0) }),
            reward_scale,
        })
    }
}
