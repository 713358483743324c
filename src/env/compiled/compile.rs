//! Compiling a C file with the system's compiler, into a cache.
//!
//! A library's name is a hash of the command and of every file that went into it. Beside it lies the
//! list of those files, so finding a library again takes no compiler.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::digest::{sha256, sha256_of};
use crate::terminal::note;
use crate::{Error, Result, files};

pub(crate) const HEADER: &str = include_str!("../../../include/rlkit.h");
const RUNTIME: &str = include_str!("runtime.c");

/// No multiply is fused with an add, so the bits are the same on more CPUs. Hidden names
/// keep a function of the user's, such as `step`, from meaning the C library's.
const FLAGS: &[&str] = &[
    "-O2",
    "-g",
    "-fPIC",
    "-ffp-contract=off",
    "-fvisibility=hidden",
    "-Werror=implicit-function-declaration",
    "-Werror=return-type",
    // A large frame would otherwise step over the end of the stack, into another thread's.
    #[cfg(target_os = "linux")]
    "-fstack-clash-protection",
];
/// What a line of the C file starts with that has further arguments for the compiler. They are part
/// of the task, so a variable, which the next command may lack, is no place for them.
pub(super) const FLAGS_LINE: &str = "// rlkit-flags:";
/// For all of the user's files together.
const MAX_BYTES: u64 = 256 << 20;
/// In the cache: the paths of a library's sources.
const LIST: &str = "sources.json";
/// How often the files may change while they are compiled.
const ATTEMPTS: usize = 3;

/// The C file, and then the headers that it includes, apart from the system's and rlkit's.
pub(super) type Sources = Vec<(PathBuf, Vec<u8>)>;

pub(super) struct Built {
    pub library: PathBuf,
    pub sources: Sources,
    pub program: Vec<String>,
    pub user_flags: Vec<String>,
}

struct Compiler<'a> {
    file: &'a Path,
    program: Vec<String>,
    user_flags: Vec<String>,
    /// The cache's folder for this file, its content and the compiler.
    folder: PathBuf,
}

pub(super) fn build(file: &Path) -> Result<Built> {
    for _ in 0..ATTEMPTS {
        let (_, content) = read(&[file.into()])?.remove(0);
        let compiler = Compiler::new(file, &content)?;
        let sources = match compiler.cached() {
            Some(sources) => Some(sources),
            None => compiler.compile()?,
        };
        if let Some(sources) = sources.filter(|sources| sources[0].1 == content) {
            let library = compiler.library_of(&sources);
            let Compiler { program, user_flags, .. } = compiler;
            return Ok(Built { library, sources, program, user_flags });
        }
    }
    Err(Error::input(format!("{} keeps changing while it is compiled", file.display())))
}

fn read(paths: &[PathBuf]) -> Result<Sources> {
    let sizes = paths.iter().filter_map(|path| path.metadata().ok().map(|file| file.len()));
    if sizes.sum::<u64>() > MAX_BYTES {
        let (file, limit) = (paths[0].display(), MAX_BYTES >> 20);
        return Err(Error::input(format!("{file} and its headers have more than {limit} MiB")));
    }
    let with_content = |path: &PathBuf| match std::fs::read(path) {
        Ok(content) => Ok((path.clone(), content)),
        Err(error) => Err(Error::reading(path, error)),
    };
    paths.iter().map(with_content).collect()
}

impl<'a> Compiler<'a> {
    fn new(file: &'a Path, content: &[u8]) -> Result<Self> {
        let words = |text: &str, place: &str| {
            shlex::split(text).ok_or_else(|| Error::input(format!("{place} has an open quote")))
        };
        let named = words(&std::env::var("CC").unwrap_or_default(), "CC")?;
        let program = if named.is_empty() { vec!["cc".into()] } else { named };
        let text = encoding_rs::UTF_8.decode_with_bom_removal(content).0;
        let lines = text.lines().filter_map(|line| line.trim().strip_prefix(FLAGS_LINE));
        let user_flags = words(&Vec::from_iter(lines).join(" "), FLAGS_LINE)?;
        let cache = files::user_folder("XDG_CACHE_HOME", ".cache").ok_or_else(|| {
            Error::input("compiled environments need a cache").hint("set XDG_CACHE_HOME or HOME")
        })?;
        // The compiler does not list the archives and objects that it only links.
        let linked = user_flags.iter().filter(|word| word.ends_with(".a") || word.ends_with(".o"));
        let linked = read(&Vec::from_iter(linked.map(|name| files::folder_of(file).join(name))))?;
        let linked = Vec::from_iter(linked.iter().map(|(_, content)| sha256(content)));
        // Machines of several kinds may share a home folder.
        let key = format!("{:?}", (file, &program, FLAGS, linked, std::env::consts::ARCH));
        let key = sha256_of([key.as_bytes(), HEADER.as_bytes(), RUNTIME.as_bytes(), content]);
        Ok(Self { file, program, user_flags, folder: cache.join("rlkit/envs").join(&key[..32]) })
    }

    fn library_of(&self, sources: &Sources) -> PathBuf {
        let hashes = Vec::from_iter(sources.iter().map(|(_, content)| sha256(content)));
        self.folder.join(&sha256(hashes.concat().as_bytes())[..32]).with_extension("so")
    }

    /// The sources as they are now, if their library is there.
    fn cached(&self) -> Option<Sources> {
        let list = std::fs::read(self.folder.join(LIST)).ok()?;
        let sources = read(&serde_json::from_slice::<Vec<PathBuf>>(&list).ok()?).ok()?;
        (!sources.is_empty() && self.library_of(&sources).exists()).then_some(sources)
    }

    /// Puts the library and its list into the cache, unless a file has changed meanwhile.
    fn compile(&self) -> Result<Option<Sources>> {
        let in_cache = |error: Error| error.hint("XDG_CACHE_HOME says where the cache is");
        let (header, runtime) = (self.folder.join("rlkit.h"), self.folder.join("runtime.c"));
        files::create_private(&header, HEADER.as_bytes()).map_err(in_cache)?;
        files::create_private(&runtime, RUNTIME.as_bytes()).map_err(in_cache)?;

        let mut listing = self.command();
        listing.args(["-w", "-MM", "-MT", "all"]).args(self.arguments());
        let listed = prerequisites(&self.run(listing)?.0);
        let listed = listed
            .iter()
            .filter_map(|path| files::folder_of(self.file).join(path).canonicalize().ok());
        let ours = header.canonicalize().unwrap_or(header);
        let is_header = |path: &PathBuf| path != self.file && *path != ours;
        let paths = Vec::from_iter([self.file.into()].into_iter().chain(listed.filter(is_header)));
        let sources = read(&paths)?;

        let scratch = tempfile::tempdir_in(&self.folder)
            .map_err(|error| in_cache(Error::writing(&self.folder, error)))?;
        let (draft, mut compiling) = (scratch.path().join("draft.so"), self.command());
        compiling.args(["-shared", "-o"]).args([draft.as_path(), &runtime]);
        compiling.args(self.arguments()).arg("-lm");
        let (_, warnings) = self.run(compiling)?;
        if read(&paths)? != sources {
            return Ok(None);
        }
        if !warnings.is_empty() {
            note(warnings);
        }
        let library = std::fs::read(&draft).map_err(|error| Error::reading(&draft, error))?;
        files::create_private(&self.library_of(&sources), &library).map_err(in_cache)?;
        let list = serde_json::to_vec(&paths).map_err(Error::failed)?;
        files::write(self.folder.join(LIST), list).map_err(in_cache)?;
        Ok(Some(sources))
    }

    /// It works in the file's folder, where the paths among the user's flags start.
    fn command(&self) -> Command {
        let (name, words) = (&self.program[0], &self.program[1..]);
        let absolute = name.contains('/').then(|| std::path::absolute(name).ok()).flatten();
        let mut command = Command::new(absolute.unwrap_or(name.into()));
        command.args(words).args(FLAGS).arg("-I").arg(&self.folder);
        command.current_dir(files::folder_of(self.file)).stdin(Stdio::null());
        command
    }

    /// `MAZE.C` would otherwise be taken for C++.
    fn arguments(&self) -> impl Iterator<Item = &OsStr> {
        let file = ["-xc".as_ref(), self.file.as_os_str(), "-xnone".as_ref()];
        file.into_iter().chain(self.user_flags.iter().map(OsStr::new))
    }

    /// Gives what it has printed, on stdout and on stderr.
    fn run(&self, mut command: Command) -> Result<(String, String)> {
        let name = &self.program[0];
        let output = command.output().map_err(|error| {
            Error::input(format!("cannot run the C compiler `{name}`: {error}"))
                .hint("install one, such as gcc or clang, or name yours in CC")
        })?;
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|said| String::from_utf8_lossy(&said).into_owned());
        let stderr = stderr.trim_end().to_owned();
        match output.status.success() {
            true => Ok((stdout, stderr)),
            false => Err(Error::input(format!("`{name}` cannot compile it:\n{stderr}"))),
        }
    }
}

/// The files after the target of a rule for `make`, as a compiler escapes them.
fn prerequisites(rule: &str) -> Vec<String> {
    let joined = rule.replace("\\\n", " ").replace("\\ ", "\0");
    let unescaped = |word: &str| word.replace('\0', " ").replace("\\#", "#").replace("$$", "$");
    joined.split_ascii_whitespace().skip(1).map(unescaped).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_gives_its_files_without_their_escapes() {
        let rule = "all: /my\\ work/a.c \\\n /b\\#1/$$x.h c.h\n";
        assert_eq!(super::prerequisites(rule), ["/my work/a.c", "/b#1/$x.h", "c.h"]);
    }
}
