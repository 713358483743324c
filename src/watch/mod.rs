//! `rlkit watch`: many runs, live in a terminal.
//!
//! A thread keeps a [`Board`] of the runs up to date. A [`View`] is what the user has chosen to see of
//! it, and a frame is drawn from those two alone, so no key ever waits for a disk.

mod board;
mod chart;
mod frame;
mod panes;
mod screen;
mod text;
mod view;

pub(crate) use board::{Board, Reader, Watched};
pub(crate) use frame::still;
pub(crate) use screen::{is_available, show};
pub(crate) use view::{Outlook, View};
