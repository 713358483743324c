//! A model's spaces, and where each number that it observes lies in rlkit's frame stack.

use serde_json::Value;

use super::archive::Archive;
use crate::env::{ActionSpace, Spec};
use crate::nn::graph::op::size;
use crate::pickle::{Found, Pickle};
use crate::terminal::one_line;
use crate::{Error, Result};

/// One array of the model's observation.
pub(super) struct Part {
    /// In its Dict. It is empty if there is none.
    pub key: String,
    /// As the model has it, which for a picture is with the channels first.
    pub shape: Vec<usize>,
    /// Whether Stable-Baselines3 divides it by 255.
    pub is_picture: bool,
    pub place: Place,
}

pub(super) enum Place {
    /// This one of the frame stack's.
    Image(usize),
    /// For each of its numbers, the index among the frame stack's.
    Numbers(Vec<usize>),
}

struct Space {
    kind: String,
    /// A choice has a number for each option.
    shape: Vec<usize>,
    is_picture: bool,
}

impl Space {
    fn of(space: Found) -> Option<Self> {
        let (kind, numbers) = (space.name()?, |name| space.get(name)?.numbers());
        let shape = match kind {
            "Discrete" => space.get("n")?.counts()?,
            "MultiDiscrete" => {
                vec![space.get("nvec")?.counts()?.into_iter().fold(0, usize::saturating_add)]
            }
            "Box" | "MultiBinary" => space.get("_shape").or(space.get("shape"))?.counts()?,
            _ => return None,
        };
        let is_bytes = || Some(space.get("dtype")?.items()?.first()?.text()? == "u1");
        let is_all =
            |name, bound: f64| numbers(name).is_some_and(|all| all.iter().all(|&x| x == bound));
        let is_picture = shape.len() == 3
            && is_bytes() == Some(true)
            && is_all("low", 0.0)
            && is_all("high", 255.0);
        Some(Self { kind: kind.into(), shape, is_picture })
    }
}

/// In the model's order. `leaves` are the environment's, and the policy sees so many `frames`.
pub(super) fn observed(
    archive: &Archive,
    spec: &Spec,
    leaves: &[Value],
    frames: usize,
) -> Result<Vec<Part>> {
    let bytes = archive.pickled("observation_space")?;
    let pickle = Pickle::read(&bytes)?;
    let spaces =
        pickle.top().get("spaces").and_then(Found::entries).unwrap_or(vec![("", pickle.top())]);
    let key_of = |leaf: &Value| {
        leaf["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join(".")
    };
    let mut keys = [
        Vec::from_iter(spaces.iter().map(|(key, _)| key.to_string())),
        leaves.iter().map(key_of).collect(),
    ];
    keys.iter_mut().for_each(|keys| keys.sort());
    if keys[0] != keys[1] {
        let [trained, offered] = keys.map(|keys| match &*keys.join("`, `") {
            "" => "one array".into(),
            listed => format!("`{}`", one_line(listed)),
        });
        return Err(Error::input(format!(
            "it observes {trained}, but the environment gives {offered}"
        ))
        .hint(SAME_WRAPPERS));
    }
    let part = |(key, space): (&str, Found)| {
        let space =
            Space::of(space).ok_or_else(|| Error::input("its observation space cannot be read"))?;
        let index =
            leaves.iter().position(|leaf| key_of(leaf) == key).expect("the keys are the same");
        let images = leaves[..index].iter().filter(|leaf| leaf["is_image"] == true).count();
        let place =
            place(&space, &leaves[index], (spec, frames), images).map_err(|error| match key {
                "" => error,
                _ => error.at(format_args!("`{}`", one_line(key))),
            })?;
        Ok(Part { key: key.into(), shape: space.shape, is_picture: space.is_picture, place })
    };
    spaces.into_iter().map(part).collect()
}

const SAME_WRAPPERS: &str = "give `env.wrappers` and `env.kwargs` as it was trained with";

/// So many `images` come before this `leaf`.
fn place(
    space: &Space,
    leaf: &Value,
    (spec, frames): (&Spec, usize),
    images: usize,
) -> Result<Place> {
    let number = |key: &str| leaf[key].as_u64().unwrap_or_default() as usize;
    let given: Vec<usize> = match space.kind.ends_with("Discrete") {
        true => vec![number("size")],
        false => serde_json::from_value(leaf["space"]["shape"].clone()).map_err(Error::failed)?,
    };
    // Stable-Baselines3 takes a picture's shortest side for its channels, and stacks frames along those.
    let is_picture = space.is_picture && given.len() == 3;
    let is_turned = is_picture && given.iter().min() != given.first();
    let mut one = if is_turned { vec![given[2], given[0], given[1]] } else { given.clone() };
    one.extend(one.is_empty().then_some(1));
    let axis = if is_picture { 0 } else { one.len() - 1 };
    let stacked = |frames: usize| {
        let mut shape = one.clone();
        shape[axis] *= frames;
        shape
    };
    if leaf["space"]["kind"] != *space.kind
        || stacked(frames) != space.shape
            && !(space.shape.is_empty() && frames == 1 && given.is_empty())
    {
        let offered = leaf["space"]["kind"].as_str().unwrap_or_default();
        let problem = format!(
            "it observes a {} of {:?}, but the environment gives a {offered} of {given:?}",
            one_line(&space.kind),
            space.shape
        );
        let times = size(&space.shape) / size(&one).max(1);
        return Err(Error::input(problem).hint(
            match stacked(times) == space.shape && times != frames {
                true => {
                    format!("if it was trained on VecFrameStack({times}), set env.context={times}")
                }
                false => SAME_WRAPPERS.into(),
            },
        ));
    }
    if leaf["is_image"] == true {
        return Ok(Place::Image(images));
    }
    let (run, area) = (size(&one[axis..]), size(&one[1..]));
    let column = |index: usize| {
        let (frame, within) = (index / run % frames, index / run / frames * run + index % run);
        let within = if is_turned { within % area * one[0] + within / area } else { within };
        frame * spec.observation.numbers() + number("start") + within
    };
    Ok(Place::Numbers((0..frames * size(&one)).map(column).collect()))
}

/// Refuses an environment whose actions are not the model's.
pub(super) fn check_actions(archive: &Archive, spec: &Spec) -> Result<()> {
    let bytes = archive.pickled("action_space")?;
    let pickle = Pickle::read(&bytes)?;
    let (space, counts) = (pickle.top(), |name| pickle.top().get(name)?.counts());
    let bound =
        |name| Some(Vec::from_iter(space.get(name)?.numbers()?.into_iter().map(|x| x as f32)));
    let read = || {
        Some(match space.name()? {
            "Box" => ActionSpace::Continuous { low: bound("low")?, high: bound("high")? },
            "Discrete" => ActionSpace::Discrete(*counts("n")?.first()?),
            "MultiDiscrete" => ActionSpace::MultiDiscrete(counts("nvec")?),
            "MultiBinary" => ActionSpace::MultiBinary(size(&counts("n")?)),
            _ => return None,
        })
    };
    let trained = read().ok_or_else(|| Error::input("its action space cannot be read"))?;
    // A bound in float64 is rounded inwards here.
    let are_close = |a: &[f32], b: &[f32]| {
        a.len() == b.len()
            && a.iter().zip(b).all(|(a, b)| a == b || (a - b).abs() <= 1e-6 * a.abs().min(b.abs()))
    };
    let is_same = match (&trained, &spec.action) {
        (
            ActionSpace::Continuous { low, high },
            ActionSpace::Continuous { low: least, high: most },
        ) => are_close(low, least) && are_close(high, most),
        (trained, offered) => trained == offered,
    };
    let [trained, offered] = [&trained, &spec.action].map(|space| match space {
        ActionSpace::Continuous { low, high } => format!("Box({low:?}, {high:?})"),
        choices => format!("{choices:?}"),
    });
    let problem = format!("its actions are {trained}, but the environment's are {offered}");
    if is_same { Ok(()) } else { Err(Error::input(problem).hint(SAME_WRAPPERS)) }
}
