//! `rlkit_make`: answering what it asks, and checking what it declares.

use std::ffi::{CStr, CString, c_char, c_void};

use serde_json::Value;

use super::crash::Caller;
use super::library::Library;
use crate::env::kwargs::Kwargs;
use crate::env::vec_env::Request;
use crate::env::{ActionSpace, ObservationSpace};
use crate::{Error, Result};

/// For the numbers or the bytes of an observation, and the bytes of a picture.
const MAX_SIZE: usize = 1 << 28;

/// A text that the user's code may write into.
pub(super) type Message = [u8; 256];

pub(super) fn read_message(message: &Message) -> Option<String> {
    let text = message.split(|&byte| byte == 0).next().filter(|text| !text.is_empty())?;
    Some(String::from_utf8_lossy(text).into())
}

type Name = *const c_char;

/// `rlkit_setup` in include/rlkit.h, and after it what only the callbacks see.
#[repr(C)]
struct Setup<'a> {
    number: unsafe extern "C" fn(&mut Self, Name, f64) -> f64,
    integer: unsafe extern "C" fn(&mut Self, Name, i32) -> i32,
    text: unsafe extern "C" fn(&mut Self, Name, Name) -> Name,
    numbers: unsafe extern "C" fn(&mut Self, Name, *mut f64, usize) -> usize,
    add_discrete_action: extern "C" fn(&mut Self, i32),
    add_continuous_action: extern "C" fn(&mut Self, f32, f32),
    add_metric: unsafe extern "C" fn(&mut Self, Name) -> i32,
    working_folder: Name,
    fields: Fields,
    has_mask: u8,
    error: Message,
    asked: Box<Asked<'a>>,
}

#[repr(C)]
#[derive(Default)]
struct Fields {
    observation_size: i32,
    /// Height, width and channels.
    image: [i32; 3],
    max_episode_steps: i32,
    /// Width and height.
    frame: [i32; 2],
    frame_rate: i32,
}

struct Asked<'a> {
    kwargs: Kwargs<'a>,
    /// The first value of a wrong type.
    refusal: Option<Error>,
    texts: Vec<CString>,
    options: Vec<i32>,
    bounds: Vec<(f32, f32)>,
    metrics: Vec<String>,
}

/// YAML's `.inf` is text in a config.
fn as_number(value: &Value) -> Option<f64> {
    match value {
        Value::Bool(flag) => Some(f64::from(*flag)),
        Value::String(text) if text.to_lowercase().ends_with(".inf") => {
            text.replace('.', "").parse().ok()
        }
        _ => value.as_f64(),
    }
}

/// Each `Name` must be a C string, and `values` must have room for `capacity` numbers, as the header
/// asks of the caller.
impl Setup<'_> {
    /// A null value is one that is not set.
    unsafe fn get<T>(
        &mut self,
        name: Name,
        what: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Option<T> {
        // SAFETY: it is a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let read = |value: &Value| if value.is_null() { Some(None) } else { read(value).map(Some) };
        let Asked { kwargs, refusal, .. } = &mut *self.asked;
        kwargs.get(&name, None, what, read).unwrap_or_else(|error| {
            refusal.get_or_insert(error);
            None
        })
    }

    unsafe extern "C" fn number(&mut self, name: Name, otherwise: f64) -> f64 {
        // SAFETY: the name is a C string.
        unsafe { self.get(name, "a number", as_number) }.unwrap_or(otherwise)
    }

    unsafe extern "C" fn integer(&mut self, name: Name, otherwise: i32) -> i32 {
        let fits = |number: &f64| f64::from(*number as i32) == *number;
        let whole = |value: &Value| as_number(value).filter(fits).map(|number| number as i32);
        // SAFETY: the name is a C string.
        unsafe { self.get(name, "a whole number of 32 bits", whole) }.unwrap_or(otherwise)
    }

    unsafe extern "C" fn text(&mut self, name: Name, otherwise: Name) -> Name {
        let text = |value: &Value| CString::new(value.as_str()?).ok();
        // SAFETY: the name is a C string.
        match unsafe { self.get(name, "text, in quotes if need be", text) } {
            Some(text) => self.asked.texts.push_mut(text).as_ptr(),
            None => otherwise,
        }
    }

    unsafe extern "C" fn numbers(
        &mut self,
        name: Name,
        values: *mut f64,
        capacity: usize,
    ) -> usize {
        let list = |value: &Value| {
            let items = value.as_array().filter(|items| items.len() <= capacity)?;
            items.iter().map(as_number).collect::<Option<Vec<_>>>()
        };
        // SAFETY: the name is a C string, and the list is no longer than the room for it.
        unsafe {
            let what = format!("a list of up to {capacity} numbers");
            let list = self.get(name, &what, list).unwrap_or_default();
            values.copy_from(list.as_ptr(), list.len());
            list.len()
        }
    }

    extern "C" fn add_discrete_action(&mut self, options: i32) {
        self.asked.options.push(options);
    }

    extern "C" fn add_continuous_action(&mut self, low: f32, high: f32) {
        self.asked.bounds.push((low, high));
    }

    unsafe extern "C" fn add_metric(&mut self, name: Name) -> i32 {
        // SAFETY: the name is a C string.
        self.asked.metrics.push(unsafe { CStr::from_ptr(name) }.to_string_lossy().into());
        self.asked.metrics.len() as i32 - 1
    }
}

/// What a copy says of itself.
#[derive(Clone, PartialEq)]
pub(super) struct Declared {
    pub observation: ObservationSpace,
    pub action: ActionSpace,
    pub has_mask: bool,
    pub metrics: Vec<String>,
    pub step_limit: u64,
    /// Width and height, if it draws.
    pub frame: Option<[usize; 2]>,
    pub frame_rate: Option<f64>,
}

/// One copy, which is closed when this is dropped.
pub(super) struct Made {
    pub library: &'static Library,
    pub pointer: *mut c_void,
    pub caller: Caller,
    pub declared: Declared,
}

// SAFETY: the header tells an environment that its copies are called from any thread.
unsafe impl Send for Made {}

impl Drop for Made {
    fn drop(&mut self) {
        if let Some(close) = self.library.functions.close {
            // SAFETY: the pointer is from `rlkit_make`, and is not used again.
            self.caller.call("rlkit_close", || unsafe { close(self.pointer) });
        }
    }
}

impl Made {
    /// What `rand` gives while it is made is the same for every copy, so all are the same task.
    pub fn new(library: &'static Library, request: &Request, index: usize) -> Result<Self> {
        let (id, config) = (library.id, request.config);
        let folder = config.origin.working_folder.clone().or(std::env::current_dir().ok());
        let folder = folder.unwrap_or_default().into_os_string().into_encoded_bytes();
        let folder = CString::new(folder).map_err(Error::failed)?;
        let mut setup = Setup {
            number: Setup::number,
            integer: Setup::integer,
            text: Setup::text,
            numbers: Setup::numbers,
            add_discrete_action: Setup::add_discrete_action,
            add_continuous_action: Setup::add_continuous_action,
            add_metric: Setup::add_metric,
            working_folder: folder.as_ptr(),
            fields: Fields::default(),
            has_mask: 0,
            error: [0; 256],
            asked: Box::new(Asked {
                kwargs: Kwargs::new(config),
                refusal: None,
                texts: vec![],
                options: vec![],
                bounds: vec![],
                metrics: vec![],
            }),
        };
        let whose = match request.training {
            true => format!(", for environment {}", request.first + index),
            false => format!(", for environment {index} of an evaluation"),
        };
        let caller = Caller::new(id, whose, config.seed);
        // SAFETY: `Setup` begins as `rlkit_setup` does, and outlives the call.
        let make = || unsafe { (library.functions.make)((&raw mut setup).cast()) };
        let pointer = caller.call("rlkit_make", make);

        let Setup { fields, has_mask, error, asked, .. } = setup;
        let Asked { mut kwargs, refusal, options, bounds, metrics, .. } = *asked;
        refusal.map_or(Ok(()), Err)?;
        let refuse = |why: String| config.refuse(&["env.id"], format!("cannot use {id}: {why}"));
        let is_null = pointer.is_null().then(|| "`rlkit_make` returned NULL".into());
        read_message(&error).or(is_null).map_or(Ok(()), |why| Err(refuse(why)))?;
        let limit = u64::try_from(fields.max_episode_steps).ok().filter(|steps| *steps > 0);
        let step_limit = kwargs.step_limit(limit.unwrap_or(u64::MAX))?;
        kwargs.refuse_the_rest(id)?;
        let declared = Declared {
            observation: fields.observation().map_err(refuse)?,
            action: action(&options, &bounds).map_err(refuse)?,
            frame: library.functions.render.map(|_| fields.frame()).transpose().map_err(refuse)?,
            frame_rate: (fields.frame_rate > 0).then_some(fields.frame_rate.into()),
            has_mask: has_mask != 0,
            metrics,
            step_limit,
        };
        Ok(Self { library, pointer, caller, declared })
    }
}

/// As sizes, if each is at least 1 and their product is within the limit.
fn sides<const N: usize>(sides: [i32; N]) -> Option<[usize; N]> {
    let sides = sides.map(|side| side.max(0) as usize);
    let size = sides.into_iter().try_fold(1, usize::checked_mul)?;
    (1..=MAX_SIZE).contains(&size).then_some(sides)
}

impl Fields {
    fn observation(&self) -> Result<ObservationSpace, String> {
        match (self.observation_size, sides([self.observation_size]), sides(self.image)) {
            (_, Some([size]), _) if self.image == [0; 3] => Ok(ObservationSpace::Vector(size)),
            (0, _, Some([height, width, channels])) => {
                Ok(ObservationSpace::Image { height, width, channels, channels_first: false })
            }
            (size, ..) => Err(format!(
                "`rlkit_make` must set either `observation_size` or all three sides of an image, for \
                 1 to {MAX_SIZE} numbers, but they are {size} and {:?}",
                self.image
            )),
        }
    }

    fn frame(&self) -> Result<[usize; 2], String> {
        let [width, height] = self.frame;
        sides([width, height, 3]).map(|[width, height, _]| [width, height]).ok_or(format!(
            "it has `rlkit_render`, but `frame_width` is {width} and `frame_height` is {height}"
        ))
    }
}

fn action(options: &[i32], bounds: &[(f32, f32)]) -> Result<ActionSpace, String> {
    let counts = Vec::from_iter(options.iter().map(|&count| count.max(0) as usize));
    match (&counts[..], bounds) {
        ([count], []) => Ok(ActionSpace::Discrete(*count)),
        ([_, ..], []) => Ok(ActionSpace::MultiDiscrete(counts)),
        ([], [_, ..]) => {
            let (low, high) = bounds.iter().copied().unzip();
            Ok(ActionSpace::Continuous { low, high })
        }
        _ => {
            Err("`rlkit_make` must call either `add_discrete_action` or `add_continuous_action`, \
                  once for each entry of the action"
                .into())
        }
    }
}
