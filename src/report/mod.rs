//! `rlkit report`: a study as one page, or its ranking as a paper's table.
//!
//! A report gets published, so all that it says of a run goes through [`publish`](crate::run::publish).

mod commands;
mod curves;
mod markup;
mod page;
mod search;
mod table;

pub(crate) use curves::Curves;
pub(crate) use page::Page;
pub(crate) use table::{Row, Table};
