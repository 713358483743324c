//! `rlkit files write`, `versions` and `restore`, and the library calls behind them.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use rlkit::files::{self, Written};

use crate::sandbox::{Sandbox, stderr, stdout};

fn start_write(sandbox: &Sandbox, path: &str, content: &str) -> Child {
    let mut command = sandbox.command(&["files", "write", path]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(content.as_bytes()).unwrap();
    child
}

fn write(sandbox: &Sandbox, path: &str, content: &str) {
    assert!(start_write(sandbox, path, content).wait().unwrap().success());
}

/// The contents that `files versions` lists, in its order.
pub fn contents(sandbox: &Sandbox, path: &str) -> Vec<String> {
    let versions = sandbox.json(&["files", "versions", path]);
    versions.as_array().unwrap().iter().map(|v| sandbox.read(v["path"].as_str().unwrap())).collect()
}

#[test]
fn old_content_is_kept_and_can_be_restored() {
    let sandbox = Sandbox::new();
    for content in ["one", "two", "two", "three"] {
        write(&sandbox, "out/results.tar.gz", content);
    }
    assert_eq!(contents(&sandbox, "out/results.tar.gz"), ["one", "two", "three"]);
    let first = sandbox.json(&["files", "versions", "out/results.tar.gz"])[0]["path"].clone();
    sandbox.exits(0, &["files", "restore", "out/results.tar.gz"]);
    sandbox.exits(0, &["files", "restore", "out/results.tar.gz", first.as_str().unwrap()]);
    assert_eq!(contents(&sandbox, "out/results.tar.gz"), ["one", "two", "three", "two", "one"]);
    let refusal = sandbox.refusal(&["files", "restore", "out/results.tar.gz", "other"]);
    assert!(refusal.contains("no earlier version"), "{refusal}");
}

#[test]
fn fifty_writers_leave_fifty_contents() {
    let sandbox = Sandbox::new();
    let expected: BTreeSet<String> = (0..50).map(|n| format!("writer {n}")).collect();
    let mut writers: Vec<Child> =
        expected.iter().map(|content| start_write(&sandbox, "a.txt", content)).collect();
    writers.iter_mut().for_each(|writer| drop(writer.stdin.take()));
    assert!(writers.iter_mut().all(|writer| writer.wait().unwrap().success()));
    assert_eq!(contents(&sandbox, "a.txt").into_iter().collect::<BTreeSet<_>>(), expected);
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}

#[test]
fn no_pattern_for_results_finds_a_version_and_nor_does_git() {
    let sandbox = Sandbox::new();
    for (index, value) in ["10", "20"].iter().flat_map(|value| (0..3).zip([value; 3])) {
        write(&sandbox, &format!("res/{index}.csv"), value);
    }
    let script = "
import glob, pathlib, subprocess
for found in glob.glob('res/*.csv'), glob.glob('**/*.*', recursive=True), pathlib.Path().rglob('*.csv'):
    assert [open(path).read() for path in found] == ['20'] * 3
subprocess.run(['git', 'init'], check=True)
assert subprocess.check_output(['git', 'status', '-s', '-uall']).count(b'res/') == 3";
    sandbox.python(&["-c", script]);
    assert_eq!(contents(&sandbox, "res/1.csv"), ["10", "20"]);
}

#[test]
fn versions_beside_their_file_are_still_listed_and_restored() {
    let sandbox = Sandbox::new();
    sandbox.write("r_20260301T100000.123456Z_3fa9c2d1.tar.gz", "first");
    ["second", "third"].iter().for_each(|content| write(&sandbox, "r.tar.gz", content));
    sandbox.exits(0, &["files", "restore", "r.tar.gz", "3fa9c2d1"]);
    assert_eq!(contents(&sandbox, "r.tar.gz"), ["first", "second", "third", "first"]);
}

/// Listing them is what would take longer with every version.
#[test]
#[cfg(target_os = "linux")]
fn keeping_a_version_lists_no_folder() {
    let sandbox = Sandbox::new();
    for content in ["one", "two", "two"] {
        sandbox.write("a.txt", content);
        let mut keep = crate::system::faulty(&sandbox, ("LIST", "1"), &["files", "keep", "a.txt"]);
        assert!(keep.output().unwrap().status.success());
    }
    assert_eq!(contents(&sandbox, "a.txt"), ["one", "two", "two"]);
}

#[test]
fn a_reader_never_finds_the_path_missing_or_half_written() {
    let sandbox = Sandbox::new();
    let path = sandbox.write("a.bin", [0; 100_000]);
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let outcome = (1..60).try_for_each(|n| files::write(&path, [n; 100_000]).map(drop));
            done.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        while !done.load(Ordering::Relaxed) {
            let content = fs::read(&path).unwrap();
            assert!(content == [content[0]; 100_000]);
        }
    });
}

#[test]
fn permissions_carry_over_and_links_are_followed() {
    let sandbox = Sandbox::new();
    let real = sandbox.write("data/real.sh", "old");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o750)).unwrap();
    symlink("data/real.sh", sandbox.path("link")).unwrap();
    symlink("data/later.txt", sandbox.path("dangling")).unwrap();
    write(&sandbox, "link", "new");
    write(&sandbox, "dangling", "now");
    assert!(sandbox.path("link").is_symlink());
    assert_eq!(contents(&sandbox, "data/real.sh"), ["old", "new"]);
    assert_eq!(fs::metadata(real).unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(sandbox.read("data/later.txt"), "now");
    assert!(sandbox.refusal(&["files", "write", "data"]).contains("is a folder"));
}

#[test]
fn a_version_is_safe_from_changes_through_another_hard_link() {
    let sandbox = Sandbox::new();
    fs::hard_link(sandbox.write("a", "old"), sandbox.path("b")).unwrap();
    write(&sandbox, "a", "new");
    sandbox.write("b", "changed");
    assert_eq!(contents(&sandbox, "a"), ["old", "new"]);
}

#[test]
fn devices_and_pipes_are_simply_written_to() {
    let sandbox = Sandbox::new();
    assert_eq!(files::write("/dev/null", "x").unwrap(), Written::Streamed);
    let output = start_write(&sandbox, "/dev/stdout", "piped").wait_with_output().unwrap();
    assert_eq!(stdout(&output), "piped");
}

#[test]
fn a_write_that_does_not_fit_leaves_the_old_file_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "old");
    let script = r#"ulimit -f 8; head -c 100000 /dev/zero | "$0" files write a.txt"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, &crate::sandbox::rlkit()]).current_dir(sandbox.path(""));
    let output = shell.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("cannot write a.txt"));
    assert_eq!(sandbox.read("a.txt"), "old");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}

#[test]
fn the_python_tools_versions_are_recognised() {
    let sandbox = Sandbox::new();
    let id = "0123456789abcdef0123456789abcdef";
    sandbox.write(&format!("r_999999999.5_1000000001.25_{id}.tar.gz"), "first");
    sandbox.write(&format!("r.tar_1700000000.123_1700000050.0_{id}.gz"), "second");
    sandbox.write(&format!("r_final_1700000000.123_1700000050.0_{id}.tar.gz"), "another file's");
    sandbox.exits(0, &["files", "restore", "r.tar.gz"]);
    assert_eq!(contents(&sandbox, "r.tar.gz"), ["first", "second", "second"]);
}
