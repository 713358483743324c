//! Running a figure's packed code, in a scratch folder.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::legacy::{ARGUMENTS_FILE, PICKLE_FILE, SOURCE_FILE};
use super::{MAX_PICTURE_BYTES, PackedFile, Payload, Recipe};
use crate::python::Interpreter;
use crate::terminal::shell_word;
use crate::{Error, Result, files};

const PACKPLOT_DRIVER: &str = include_str!("../../python/redraw_packplot.py");
/// The package's own two modules, so that the Python that redraws need not have rlkit, after what
/// loads them.
const FUNCTION_DRIVER: [&str; 3] = [
    include_str!("../../python/redraw_function.py"),
    include_str!("../../python/rlkit/_unpacking.py"),
    include_str!("../../python/rlkit/_redrawing.py"),
];
/// The stem of the `filename` that a function is called with.
const REDRAWN: &str = "redrawn";

/// The command that draws a payload's figure.
pub(crate) struct Script<'a> {
    payload: &'a Payload,
    words: Vec<OsString>,
    /// The extension of the picture that is wanted.
    extension: &'a OsStr,
    /// What would run, for people.
    pub description: String,
}

impl<'a> Script<'a> {
    pub fn of(payload: &'a Payload, extension: &'a OsStr) -> Result<Self> {
        let call = match &payload.recipe {
            Recipe::Packplot { function } => Some((&[PACKPLOT_DRIVER][..], PICKLE_FILE, function)),
            Recipe::Function { function } => Some((&FUNCTION_DRIVER[..], ARGUMENTS_FILE, function)),
            _ => None,
        };
        if let Some((driver, data, function)) = call {
            let output = Path::new(REDRAWN).with_extension(extension);
            let arguments = [&["-c"], driver, &[SOURCE_FILE, data, function]].concat();
            let arguments = arguments.into_iter().map(OsString::from);
            let words = [python()].into_iter().chain(arguments).chain([output.into()]).collect();
            let description = format!(
                "the Python function `{function}` of {SOURCE_FILE}, on the objects in {data}"
            );
            return Ok(Self { payload, words, extension, description });
        }
        let words = payload.sources.iter().find_map(command).ok_or_else(|| {
            Error::input("none of its sources is a script that rlkit can start: .py, .sh, .R, .jl, .gp or one with a #! line")
                .hint("`rlkit plot unpack` writes them out for you to run")
        })?;
        let quoted: Vec<String> = words.iter().map(shell_word).collect();
        Ok(Self { payload, words, extension, description: format!("`{}`", quoted.join(" ")) })
    }

    /// Returns the picture that the script saves.
    pub fn run(&self) -> Result<Vec<u8>> {
        let scratch =
            tempfile::tempdir().map_err(|error| Error::writing(&std::env::temp_dir(), error))?;
        let inputs: Vec<PathBuf> =
            self.payload.write_to(scratch.path())?.into_iter().map(|(path, _)| path).collect();
        let expected = scratch.path().join(self.payload.picture.as_deref().unwrap_or("figure"));
        files::create_folder(files::folder_of(&expected))?;

        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).current_dir(scratch.path()).env("MPLBACKEND", "Agg");
        // Stdout is for rlkit's own result.
        let status =
            command.stdin(Stdio::null()).stdout(std::io::stderr()).status().map_err(|error| {
                Error::input(format!("cannot start {}: {error}", self.words[0].display()))
                    .hint("install it; RLKIT_PYTHON says which Python to use")
            })?;
        if !status.success() {
            return Err(Error::failed(format!("{} failed ({status})", self.description)));
        }

        let mut made = Vec::new();
        list(scratch.path(), &mut made);
        made.retain(|path| !inputs.contains(path) && same_format(path.extension(), self.extension));
        let is_call =
            matches!(self.payload.recipe, Recipe::Packplot { .. } | Recipe::Function { .. });
        let stem = if is_call { Some(REDRAWN.as_ref()) } else { expected.file_stem() };
        let is_expected = |path: &&PathBuf| path.file_stem() == stem;
        let picture = match (made.iter().find(is_expected), &made[..]) {
            (Some(picture), _) | (None, [picture]) => picture,
            _ => {
                let (count, extension) = (made.len(), self.extension.display());
                return Err(Error::failed(format!(
                    "{} saved {count} .{extension} files in its folder, not one",
                    self.description
                ))
                .hint(
                    "give -o the script's own format, or run it yourself after `rlkit plot unpack`",
                ));
            }
        };
        super::read(picture, MAX_PICTURE_BYTES)
    }
}

fn python() -> OsString {
    let chosen = Interpreter::find().path;
    // The script runs in another folder.
    if chosen.components().count() > 1 {
        std::path::absolute(&chosen).unwrap_or(chosen)
    } else {
        chosen
    }
    .into()
}

fn command(source: &PackedFile) -> Option<Vec<OsString>> {
    let extension = source.name.extension().unwrap_or_default().to_ascii_lowercase();
    let first_line = source
        .content
        .split(|&byte| byte == b'\n')
        .next()
        .and_then(|line| str::from_utf8(line).ok());
    let mut words = match (extension.to_str(), first_line.and_then(|line| line.strip_prefix("#!")))
    {
        (Some("py"), _) => vec![python()],
        (_, Some(line)) if !line.trim().is_empty() => {
            line.split_whitespace().map(OsString::from).collect()
        }
        (Some("sh"), _) => vec!["sh".into()],
        (Some("r"), _) => vec!["Rscript".into()],
        (Some("jl"), _) => vec!["julia".into()],
        (Some("gp" | "gnuplot" | "plt"), _) => vec!["gnuplot".into()],
        _ => return None,
    };
    // With `./`, no name is taken for an option.
    words.push(Path::new(".").join(&source.name).into());
    Some(words)
}

fn same_format(found: Option<&OsStr>, wanted: &OsStr) -> bool {
    let format =
        |extension: &OsStr| extension.to_string_lossy().to_lowercase().replace("jpeg", "jpg");
    found.map(format) == Some(format(wanted))
}

fn list(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => list(&entry.path(), found),
            Ok(kind) if kind.is_file() => found.push(entry.path()),
            _ => {}
        }
    }
}
