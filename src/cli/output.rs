//! Standard output and standard error, without `println!`'s panic on a closed pipe.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::Path;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::text::Printable;

const NAME: &str = "standard output";
pub(super) const BUFFER_BYTES: usize = 64 << 10;

/// Results, as JSON lines or as text. Does not allocate after `new`.
pub(super) struct Output {
    out: BufWriter<StdoutLock<'static>>,
    json: bool,
}

impl Output {
    pub(super) fn new(json: bool) -> Self {
        Self { out: BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()), json }
    }

    /// Prints a result in the form that was asked for.
    pub(super) fn print(&mut self, result: &(impl Serialize + Display)) -> Result<()> {
        self.either(result, result)
    }

    pub(super) fn either(&mut self, json: &impl Serialize, text: &impl Display) -> Result<()> {
        let written = if self.json {
            serde_json::to_writer(&mut self.out, json).map_err(io::Error::from)
        } else {
            write!(self.out, "{}", Printable::lines(text))
        };
        written.and_then(|()| self.out.write_all(b"\n")).map_err(Error::io(NAME))
    }

    /// Call it at the end: dropping flushes too, but hides a failure.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(Error::io(NAME))
    }
}

/// One line on standard error, whatever it quotes.
pub(super) fn note(message: impl Display) {
    note_lines(Printable::line(message));
}

/// A table or a report on standard error.
pub(super) fn note_lines(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", Printable::lines(text));
}

/// Whether the reader of standard output has left, as `head` does.
pub(super) fn is_closed_pipe(error: &Error) -> bool {
    matches!(error, Error::Io { path, source }
        if source.kind() == io::ErrorKind::BrokenPipe && path == Path::new(NAME))
}
