//! What git says of the user's files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::secret;

const MAX_DIFF_BYTES: usize = 256 << 10;
/// A vast repository on a slow disk must not hold a run up.
const PATIENCE: Duration = Duration::from_secs(5);

fn root_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// The commit and the diff of the repository around the working folder.
pub(super) fn state() -> Option<Value> {
    let here = std::env::current_dir().ok()?;
    let root = root_of(&here)?;
    let diff = "diff HEAD --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/";
    let [commit, diff] =
        ["rev-parse --verify --quiet HEAD", diff].map(|words| git(root, words.split(' ')));
    let [commit, diff] = [commit, diff].map(|child| child.and_then(output));
    let commit = String::from_utf8(commit?).ok().filter(|commit| !commit.is_empty())?;
    let mut state = json!({"commit": commit.trim(), "diff": null});
    let Some(mut diff) = diff else { return Some(state) };
    if diff.len() > MAX_DIFF_BYTES {
        // Half a line could hold half a secret, which would not be recognised.
        diff.truncate(memchr::memrchr(b'\n', &diff[..MAX_DIFF_BYTES]).map_or(0, |end| end + 1));
        state["diff_truncated"] = true.into();
    }
    let (diff, left_out) = without_secrets(&String::from_utf8_lossy(&diff));
    state["diff"] = diff.into();
    if !left_out.is_empty() {
        state["left_out"] = left_out.into();
    }
    Some(state)
}

/// Also gives the files that are left out whole.
fn without_secrets(diff: &str) -> (String, Vec<String>) {
    let lines = Vec::from_iter(diff.split_inclusive('\n'));
    let (mut kept, mut left_out) = (String::new(), vec![]);
    for file in lines.chunk_by(|_, next| !next.starts_with("diff --")) {
        // `diff --git a/OLD b/NEW`, with each in quotes if it has to be.
        let heading = file[0].trim_end().replace('"', "");
        let (old, new) = heading.rsplit_once(" b/").unwrap_or(("", &heading));
        match [old, new].iter().any(|name| secret::is_secret_file(name.as_ref())) {
            true => left_out.push(new.to_owned()),
            false => kept += &secret::redact_diff(new.as_ref(), &file.concat()),
        }
    }
    (kept, left_out)
}

/// Those of `paths` that a rule has git ignore, whether or not they were checked in before it.
pub(super) fn ignored(paths: &[PathBuf]) -> HashSet<PathBuf> {
    let roots: HashSet<&Path> = paths.iter().filter_map(|path| root_of(path)).collect();
    let of_root = |root: &Path| {
        let within = paths.iter().filter(|path| root_of(path) == Some(root));
        let words = ["check-ignore", "--no-index", "--verbose", "--non-matching", "--"];
        let words = words.map(OsStr::new).into_iter().chain(within.clone().map(|p| p.as_os_str()));
        // A line for each path, in order: `SOURCE:LINE:PATTERN`, a tab and the path.
        let answer = git(root, words).and_then(output).unwrap_or_default();
        let is_ignored = |line: &[u8]| {
            let pattern = line.splitn(3, |&byte| byte == b':').nth(2).unwrap_or(b"\t");
            !pattern.starts_with(b"\t") && !pattern.starts_with(b"!")
        };
        let verdicts = within.zip(answer.split(|&byte| byte == b'\n').map(is_ignored));
        Vec::from_iter(verdicts.filter(|(_, is_ignored)| *is_ignored).map(|(path, _)| path.clone()))
    };
    roots.into_iter().flat_map(of_root).collect()
}

fn git(root: &Path, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Option<Child> {
    let mut git = Command::new("git");
    // Refreshing the index would take a lock that the user's own git commands need.
    git.args(["-c", "diff.autoRefreshIndex=false"]).args(words).current_dir(root);
    git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
}

/// At most one byte more than the limit. `None` if git fails or takes too long.
fn output(mut child: Child) -> Option<Vec<u8>> {
    let mut stdout = child.stdout.take()?.take(MAX_DIFF_BYTES as u64 + 1);
    let (sender, receiver) = mpsc::channel();
    // Without a thread the sender is gone, which counts as git failing.
    let _ = std::thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        let _ = sender.send(stdout.read_to_end(&mut bytes).map(|_| bytes));
    });
    let bytes = receiver.recv_timeout(PATIENCE).ok().and_then(Result::ok);
    let unfinished = bytes.as_ref().is_none_or(|bytes| bytes.len() > MAX_DIFF_BYTES);
    if unfinished {
        let _ = child.kill();
    }
    let succeeded = child.wait().is_ok_and(|status| status.success());
    bytes.filter(|_| succeeded || unfinished)
}
