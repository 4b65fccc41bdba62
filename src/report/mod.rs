//! Statistics, and a run as a table, HTML, JUnit, CSV and Markdown.

mod candidate;
mod comparison;
mod csv;
mod html;
mod junit;
mod markdown;
mod pair;
mod stats;
mod table;
mod text;
mod warnings;

use std::io::Write;

pub use comparison::{Comparison, Source};
pub use table::terminal;
pub use text::visible;

use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// One page that needs no network
    Html,
    /// A test case for each trial, for CI
    #[value(alias = "xml")]
    Junit,
    /// A row for each trial, for a spreadsheet
    Csv,
    /// A summary for a pull request or a CI job
    #[value(alias = "md")]
    Markdown,
}

pub fn write(format: Format, comparison: &Comparison, out: &mut impl Write) -> Result<()> {
    match format {
        Format::Html => html::write(comparison, out),
        Format::Junit => junit::write(comparison, out),
        Format::Csv => csv::write(comparison, out),
        Format::Markdown => markdown::write(comparison, out),
    }
}
