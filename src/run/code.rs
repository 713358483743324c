//! The code that a run ran.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Map, Value, json};

const MAX_DIFF_BYTES: usize = 256 << 10;
/// A vast repository on a slow disk must not hold a run up.
const PATIENCE: Duration = Duration::from_secs(5);

/// rlkit's version and commit, then `extra`, then the state of the working folder's repository.
pub(super) fn take(extra: Map<String, Value>) -> Value {
    let commit = Some(env!("RLKIT_COMMIT")).filter(|commit| !commit.is_empty());
    let rlkit = json!({"version": env!("CARGO_PKG_VERSION"), "commit": commit});
    let mut code = Map::from_iter([("rlkit".into(), rlkit)]);
    code.extend(extra);
    code.extend(repository().map(|state| ("git".into(), state)));
    code.into()
}

fn repository() -> Option<Value> {
    let here = std::env::current_dir().ok()?;
    let root = here.ancestors().find(|folder| folder.join(".git").exists())?;
    // `.env` files hold secrets, even where someone has checked them in.
    let diff = "diff HEAD --no-color --no-ext-diff --no-textconv --src-prefix=a/ --dst-prefix=b/ \
                -- . :(exclude,glob)**/*.env :(exclude,glob)**/.env.*";
    let [commit, diff] = ["rev-parse --verify --quiet HEAD", diff].map(|words| git(root, words));
    let [commit, diff] = [commit, diff].map(|child| child.and_then(output));
    let commit = String::from_utf8(commit?).ok().filter(|commit| !commit.is_empty())?;
    let mut state = json!({"commit": commit.trim(), "diff": null});
    if let Some(diff) = diff {
        state["diff"] = String::from_utf8_lossy(&diff[..diff.len().min(MAX_DIFF_BYTES)]).into();
        if diff.len() > MAX_DIFF_BYTES {
            state["diff_truncated"] = true.into();
        }
    }
    Some(state)
}

fn git(root: &Path, words: &str) -> Option<Child> {
    let mut git = Command::new("git");
    // Refreshing the index would take a lock that the user's own git commands need.
    git.args(["-c", "diff.autoRefreshIndex=false"])
        .args(words.split_whitespace())
        .current_dir(root);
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
