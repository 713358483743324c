//! From the array `head` to the array `action`, in the environment's own units.

use super::source::{Pointer, Source, literal};
use crate::env::flat::ColumnKind;
use crate::policy::Model;

/// Gives the part of a head that is logits.
pub(super) fn print(Model { network, spec, rule, .. }: &Model, source: &mut Source) -> Pointer {
    let (distribution, head) =
        (spec.action.distribution(), network.output("head").expect("a policy has one"));
    let logits = Pointer::to("head").plus(network.nodes[head].width() - distribution.logits());
    let mut first_option = 0;
    for (index, column) in spec.action_columns().iter().enumerate() {
        let value = match column.kind {
            ColumnKind::Number { low, high, is_whole } => {
                let scaled = |value: String, units: Option<(f32, f32)>| match units {
                    None | Some((0.0, 1.0)) => value,
                    Some((centre, radius)) => {
                        format!("{} + {} * ({value})", literal(centre), literal(radius))
                    }
                };
                let (mean, squash) = (format!("head[{}]", column.at), rule.squash[column.at]);
                let mean =
                    scaled(if squash.is_some() { format!("$_tanh({mean})") } else { mean }, squash);
                let value = scaled(mean, rule.units.get(column.at).copied());
                let value = format!("$_clamp({value}, {}, {})", literal(low), literal(high));
                if is_whole { format!("rintf({value})") } else { value }
            }
            ColumnKind::Choice { start, count } => {
                let allowed = if spec.masked {
                    format!("mask ? mask + {first_option} : mask")
                } else {
                    "0".into()
                };
                let options = logits.offset + first_option;
                first_option += count;
                format!(
                    "{} + $_choose(head + {options}, {allowed}, {count})",
                    literal(start as f32)
                )
            }
        };
        source.line(format_args!("action[{index}] = {value};"));
    }
    logits
}
