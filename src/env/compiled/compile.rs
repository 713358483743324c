//! Compiling a C file with the system's compiler, into a cache.
//!
//! A library's name is a hash of the command and of every file that went into it. Beside it lies the
//! list of those files, so finding a library again takes no compiler.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::digest::sha256_of;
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
/// For all of the user's files together.
const MAX_BYTES: u64 = 256 << 20;
/// How often the files may change while they are compiled.
const ATTEMPTS: usize = 3;

/// The C file, and then the headers that it includes, apart from the system's and rlkit's.
pub(super) type Sources = Vec<(PathBuf, Vec<u8>)>;

pub(super) struct Built {
    pub library: PathBuf,
    pub sources: Sources,
    /// The compiler, and the user's own flags.
    pub command: Vec<String>,
}

struct Compiler<'a> {
    file: &'a Path,
    program: Vec<String>,
    user_flags: Vec<String>,
    /// The cache's folder for this file and command.
    folder: PathBuf,
}

pub(super) fn build(file: &Path) -> Result<Built> {
    let compiler = Compiler::new(file)?;
    let built = |sources: Sources| Built {
        library: compiler.library_of(&sources),
        command: [&compiler.program[..], &compiler.user_flags].concat(),
        sources,
    };
    let list = compiler.list_of(&read(&[file.into()])?);
    let listed = std::fs::read(&list).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let known = listed.and_then(|paths: Vec<PathBuf>| read(&paths).ok()).map(built);
    if let Some(known) = known.filter(|known| known.library.exists()) {
        return Ok(known);
    }
    for _ in 0..ATTEMPTS {
        if let Some(sources) = compiler.compile()? {
            return Ok(built(sources));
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

fn hash_of(sources: &[(PathBuf, Vec<u8>)]) -> String {
    let hashes = Vec::from_iter(sources.iter().map(|(_, content)| sha256_of([&content[..]])));
    sha256_of(hashes.iter().map(String::as_bytes))[..32].into()
}

impl<'a> Compiler<'a> {
    fn new(file: &'a Path) -> Result<Self> {
        let words = |name| {
            let text = std::env::var(name).unwrap_or_default();
            shlex::split(&text).ok_or_else(|| Error::input(format!("{name} has an open quote")))
        };
        let program = Some(words("CC")?).filter(|words| !words.is_empty());
        let (program, user_flags) = (program.unwrap_or(vec!["cc".into()]), words("CFLAGS")?);
        let cache = files::user_folder("XDG_CACHE_HOME", ".cache").ok_or_else(|| {
            Error::input("compiled environments need a cache").hint("set XDG_CACHE_HOME or HOME")
        })?;
        // Machines of several kinds may share a home folder, and flags may have relative paths.
        let here = std::env::current_dir().ok().filter(|_| !user_flags.is_empty());
        let key =
            format!("{:?}", (file, &program, &user_flags, FLAGS, here, std::env::consts::ARCH));
        let key = sha256_of([key.as_str(), HEADER, RUNTIME].map(str::as_bytes));
        Ok(Self { file, program, user_flags, folder: cache.join("rlkit/envs").join(&key[..32]) })
    }

    fn list_of(&self, sources: &Sources) -> PathBuf {
        self.folder.join(hash_of(&sources[..1])).with_extension("json")
    }

    fn library_of(&self, sources: &Sources) -> PathBuf {
        self.folder.join(hash_of(sources)).with_extension("so")
    }

    /// Puts the library and its list into the cache, unless a file has changed meanwhile.
    fn compile(&self) -> Result<Option<Sources>> {
        let in_cache = |error: Error| error.hint("XDG_CACHE_HOME says where the cache is");
        let (header, runtime) = (self.folder.join("rlkit.h"), self.folder.join("runtime.c"));
        files::create_private(&header, HEADER.as_bytes()).map_err(in_cache)?;
        files::create_private(&runtime, RUNTIME.as_bytes()).map_err(in_cache)?;

        let mut listing = self.command();
        listing.args(["-w", "-MM", "-MT", "all"]).arg(self.file).args(&self.user_flags);
        let listed = prerequisites(&self.run(listing)?.0);
        let listed = listed.iter().filter_map(|path| Path::new(path).canonicalize().ok());
        let ours = header.canonicalize().unwrap_or(header);
        let is_header = |path: &PathBuf| path != self.file && *path != ours;
        let paths = Vec::from_iter([self.file.into()].into_iter().chain(listed.filter(is_header)));
        let sources = read(&paths)?;

        let scratch = tempfile::tempdir_in(&self.folder)
            .map_err(|error| in_cache(Error::writing(&self.folder, error)))?;
        let (draft, mut compiling) = (scratch.path().join("draft.so"), self.command());
        compiling.args(["-shared", "-o"]).args([&draft, self.file, &runtime]);
        compiling.args(&self.user_flags).arg("-lm");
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
        files::write(self.list_of(&sources), list).map_err(in_cache)?;
        Ok(Some(sources))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).args(FLAGS).arg("-I").arg(&self.folder);
        command.stdin(Stdio::null());
        command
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
