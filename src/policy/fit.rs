//! Whether a policy can act in an environment.

use super::Model;
use crate::env::{ActionEntry, ActionSpace, Form, Spec};
use crate::{Error, Result};

/// Refuses an environment whose spaces are not those that a policy was trained on. Their entries may
/// come in another order, since an environment is opened with the policy's own
/// ([`Request::layout`](crate::env::vec_env::Request::layout)).
pub(crate) fn check_fit(Model { spec: trained, .. }: &Model, offered: &Spec) -> Result<()> {
    mismatch(trained, offered)
        .map_or(Ok(()), |text| Err(Error::input(format!("the policy's {text}"))))
}

/// As in `observations are ..., but this environment's are ...`.
pub(crate) fn mismatch(trained: &Spec, offered: &Spec) -> Option<String> {
    // A checkpoint may know its entries but not their forms, or neither.
    let layout = |spec: &Spec| match (&trained.forms[..], &trained.entries[..]) {
        ([_, ..], _) => forms(spec),
        ([], [_, ..]) => entries(spec),
        ([], []) => String::new(),
    };
    let has_same_actions = trained.action.distribution() == offered.action.distribution()
        && sides(&trained.action_shape) == sides(&offered.action_shape)
        && action_entries(trained) == action_entries(offered);
    let is_nested = !trained.entries.is_empty() || !offered.entries.is_empty();
    let (what, trained, offered) = if is_nested && layout(trained) != layout(offered) {
        ("entries", layout(trained), layout(offered))
    } else if trained.observation != offered.observation {
        ("observations", format!("{:?}", trained.observation), format!("{:?}", offered.observation))
    } else if layout(trained) != layout(offered) {
        ("observations", layout(trained), layout(offered))
    } else if !has_same_actions {
        ("actions", actions(trained), actions(offered))
    } else {
        return None;
    };
    Some(format!("{what} are {trained}, but this environment's are {offered}"))
}

/// Axes of length one change nothing.
pub(crate) fn sides(shape: &[usize]) -> Vec<usize> {
    let long = Vec::from_iter(shape.iter().copied().filter(|&side| side != 1));
    if long.is_empty() { vec![1] } else { long }
}

fn by_name(all: impl Iterator<Item = String>) -> String {
    let mut all = Vec::from_iter(all);
    all.sort();
    format!("{{{}}}", all.join(", "))
}

fn entries(spec: &Spec) -> String {
    by_name(spec.entries.iter().map(|entry| format!("{:?} {:?}", entry.name, sides(&entry.shape))))
}

fn forms(spec: &Spec) -> String {
    let describe = |Form { shape, counts, starts, .. }: &Form| match counts.is_empty() {
        true => format!("{:?}", sides(shape)),
        false => format!("choices among {counts:?} from {starts:?}"),
    };
    match (&spec.forms[..], spec.observation.image()) {
        ([], Some(image)) => format!("{:?}", sides(&image.shape())),
        ([], None) => format!("{:?}", [spec.observation.size()]),
        ([whole], _) if spec.entries.is_empty() => describe(whole),
        (all, _) => {
            by_name(all.iter().map(|form| format!("{:?} {}", form.path.join("."), describe(form))))
        }
    }
}

fn action_entries(spec: &Spec) -> String {
    let describe = |entry: &ActionEntry| match entry.counts.is_empty() {
        true => format!("{:?} {:?}", entry.name(), sides(&entry.shape)),
        false => format!("{:?} choices among {:?}", entry.name(), entry.counts),
    };
    by_name(spec.action_entries.iter().map(describe))
}

fn actions(spec @ Spec { action, action_shape, .. }: &Spec) -> String {
    match action {
        _ if !spec.action_entries.is_empty() => action_entries(spec),
        ActionSpace::Discrete(_) => format!("{action:?}"),
        _ => format!("{action:?} of shape {action_shape:?}"),
    }
}
