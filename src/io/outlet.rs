//! Writing to a reader that may have stopped reading.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

/// How long a reader may take nothing while signals ask the process to end.
const PATIENCE: Duration = Duration::from_millis(500);

/// A file or a pipe. A write waits as long as it must, unless signals keep interrupting it. Then
/// the reader is given up and the rest is discarded, so that the other outputs can be completed.
pub struct Outlet {
    file: File,
    is_given_up: bool,
}

impl Outlet {
    /// Writes to `file`.
    pub fn new(file: File) -> Self {
        Self { file, is_given_up: false }
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut first_signal = None;
        while !self.is_given_up {
            match self.file.write(bytes) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {
                    self.is_given_up =
                        first_signal.get_or_insert_with(Instant::now).elapsed() > PATIENCE;
                }
                written => return written,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
