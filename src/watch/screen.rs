//! Taking over the terminal, answering its keys, and giving it back.

use std::io::{self, IsTerminal, Stdout};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use signal_hook::iterator::Signals;

use super::{Board, Reader, View, frame};
use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_secs(1);
/// Where a look at the logs is slow, as on a network's disk, the pause after it is this many times as long.
const PAUSES_PER_READING: u32 = 40;
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);

enum Message {
    Input(Event),
    Signal(i32),
    Board(Board),
    /// Another thread has panicked.
    Panic,
}

/// Whether there is a terminal that can show a full screen, and that keys come from.
pub(crate) fn is_available() -> bool {
    io::stdout().is_terminal()
        && io::stdin().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// While it lives, the terminal is in raw mode on its alternate screen.
struct Screen(std::mem::ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>);

impl Screen {
    fn take() -> io::Result<Self> {
        // Its own `drop` prints to a terminal that may be gone, and then panics.
        let screen =
            Self(std::mem::ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?));
        terminal::enable_raw_mode()?;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::Clear(terminal::ClearType::All)
        )?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn give_back() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

/// Until the user leaves, or a signal comes, which it gives.
pub(crate) fn show(reader: Reader, mut view: View) -> Result<Option<i32>> {
    let (sender, messages) = mpsc::channel();
    start_threads(reader, sender).map_err(|error| Error::starting("a thread", &error))?;
    let mut answer = || {
        let (mut screen, mut board) = (Screen::take()?, None);
        loop {
            screen.0.draw(|frame| frame::draw(&mut view, board.as_ref(), frame.buffer_mut()))?;
            // Keys that have piled up share one frame.
            for message in messages.recv().into_iter().chain(messages.try_iter()) {
                match as_signal(message) {
                    Message::Board(newer) => board = Some(newer),
                    Message::Input(Event::Key(key)) if key.modifiers == KeyModifiers::CONTROL => {
                        if key.code == KeyCode::Char('l') {
                            drop(screen);
                            screen = Screen::take()?;
                        }
                    }
                    Message::Input(Event::Key(key)) => {
                        if !view.press(key.code, board.as_ref().unwrap_or(&Board::default())) {
                            return Ok(None);
                        }
                    }
                    Message::Input(_) => {}
                    Message::Signal(SIGTSTP) => {
                        drop(screen);
                        signal_hook::low_level::raise(SIGSTOP)?;
                        screen = Screen::take()?;
                    }
                    Message::Signal(signal) => return Ok(Some(signal)),
                    Message::Panic => {
                        return Err(io::Error::other("one of its threads has panicked"));
                    }
                }
            }
        }
    };
    answer().map_err(|error| Error::failed(error).at("cannot go on watching"))
}

/// In raw mode, the keys that send signals are keys like any other.
fn as_signal(message: Message) -> Message {
    let Message::Input(Event::Key(KeyEvent { code, modifiers: KeyModifiers::CONTROL, .. })) =
        message
    else {
        return message;
    };
    match code {
        KeyCode::Char('c') => Message::Signal(SIGINT),
        KeyCode::Char('z') => Message::Signal(SIGTSTP),
        // As which Ctrl+\ arrives.
        KeyCode::Char('4') => Message::Signal(SIGQUIT),
        _ => message,
    }
}

/// They end with the process. crossterm spins on a terminal that has hung up, so keys have a thread too.
fn start_threads(mut reader: Reader, sender: Sender<Message>) -> io::Result<()> {
    let (report, of_panics) = (std::panic::take_hook(), sender.clone());
    std::panic::set_hook(Box::new(move |panic| {
        give_back();
        report(panic);
        let _ = of_panics.send(Message::Panic);
    }));
    let mut signals =
        Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGALRM])?;
    let (of_signals, of_keys) = (sender.clone(), sender.clone());
    thread::Builder::new().spawn(move || {
        signals.forever().try_for_each(|signal| of_signals.send(Message::Signal(signal))).ok()
    })?;
    thread::Builder::new().spawn(move || {
        while let Ok(event) = event::read() {
            let _ = of_keys.send(Message::Input(event));
        }
        let _ = of_keys.send(Message::Signal(SIGHUP));
    })?;
    crate::terminal::hold_warnings();
    thread::Builder::new().spawn(move || {
        let mut is_first = true;
        loop {
            let (start, mut board) = (Instant::now(), reader.read());
            board.problems.extend(crate::terminal::held_warnings());
            let _ = sender.send(Message::Board(board));
            let pause = if std::mem::take(&mut is_first) {
                INTERVAL
            } else {
                start.elapsed() * PAUSES_PER_READING
            };
            thread::sleep(pause.clamp(INTERVAL, LONGEST_INTERVAL));
        }
    })?;
    Ok(())
}
