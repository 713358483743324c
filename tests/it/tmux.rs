//! A real terminal with a shell in it. Its server listens on a socket in the sandbox.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::sandbox::{Sandbox, rlkit, stderr, stdout};

pub struct Terminal<'a>(&'a Sandbox);

impl<'a> Terminal<'a> {
    /// The shell has the binary under test as `$R`.
    pub fn new(sandbox: &'a Sandbox, [columns, rows]: [u16; 2]) -> Self {
        let terminal = Self(sandbox);
        let size = ["-x", &columns.to_string(), "-y", &rows.to_string()];
        let shell = ["env", "PS1=shell>", "bash", "--norc", "--noprofile", "--noediting"];
        terminal.tmux(&[&["-f", "/dev/null", "new-session", "-d"], &size[..], &shell].concat());
        terminal.shows("shell>");
        terminal
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.arg("-u").arg("-S").arg(self.0.path(".tmux")).current_dir(self.0.path(""));
        command.env("R", rlkit()).env("HOME", self.0.path("")).env_remove("RLKIT_RUNS_DIR");
        command
    }

    #[track_caller]
    pub fn tmux(&self, arguments: &[&str]) -> String {
        let output = self.command().args(arguments).output().expect("run scripts/test");
        assert!(output.status.success(), "{arguments:?}: {}", stderr(&output));
        stdout(&output)
    }

    /// By tmux's names, such as `Enter` or `C-c`. Any other text is typed as it is.
    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    pub fn enter(&self, line: &str) {
        self.press(&["-l", line]);
        self.press(&["Enter"]);
    }

    /// One of tmux's formats, such as `#{alternate_on}`.
    pub fn state(&self, format: &str) -> String {
        self.tmux(&["display-message", "-p", format]).trim().into()
    }

    /// Waits for a screen of which this holds.
    #[track_caller]
    pub fn until(&self, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if holds(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "waited in vain, with\n{screen}");
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    /// Waits for a line that has this text, however it is spaced.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        self.until(|screen| has_line(screen, text))
    }
}

pub fn has_line(screen: &str, text: &str) -> bool {
    screen.lines().any(|line| Vec::from_iter(line.split_whitespace()).join(" ").contains(text))
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}
