//! `--grants`: a file with one JSON grant a line, read in step with the samples.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use crate::error::{Error, Result, ensure, invalid};
use crate::nr::{GrantError, ScheduledGrant};

const LINE_BYTES_MAX: usize = 4096;

/// Does not allocate after `open`, except to return an error.
pub(super) struct GrantFile {
    path: PathBuf,
    reader: BufReader<File>,
    text: Vec<u8>,
    /// The number of the line that was read last.
    line: u64,
    /// Whether it ended in a carriage return, which a line feed may belong to.
    after_return: bool,
    /// A grant that was read before its time.
    ahead: Option<ScheduledGrant>,
}

impl GrantFile {
    /// A regular file is read through once, so that a typing error stops the run before it starts.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let unreadable = |error| invalid!("cannot read {}: {error}", path.display());
        let file = File::open(path).map_err(unreadable)?;
        let kind = file.metadata().map_err(unreadable)?.file_type();
        ensure!(!kind.is_dir(), "{} is a folder: --grants takes a JSON Lines file", path.display());
        let (reader, text) = (BufReader::new(file), Vec::with_capacity(LINE_BYTES_MAX));
        let mut grants =
            Self { path: path.into(), reader, text, line: 0, after_return: false, ahead: None };
        if kind.is_file() {
            ensure!(
                grants.next_until(u64::MAX)?.is_some(),
                "{} has no grants: put one JSON object on each line",
                path.display()
            );
            while grants.next_until(u64::MAX)?.is_some() {}
            grants.rewind()?;
        }
        Ok(grants)
    }

    pub(super) fn rewind(&mut self) -> Result<()> {
        (self.line, self.after_return, self.ahead) = (0, false, None);
        self.reader.rewind().map_err(Error::io(&self.path))
    }

    /// The next grant, unless its slot is after `slot`.
    pub(super) fn next_until(&mut self, slot: u64) -> Result<Option<ScheduledGrant>> {
        while self.ahead.is_none() && self.read_line()? {
            if !self.text.trim_ascii().is_empty() {
                let place =
                    |error| invalid!("{}, line {}: {error}", self.path.display(), self.line);
                self.ahead = Some(ScheduledGrant::from_json(&self.text).map_err(place)?);
            }
        }
        Ok(self.ahead.take_if(|next| next.slot <= slot))
    }

    /// For the grant that was handed out last.
    pub(super) fn refusal(&self, scheduled: &ScheduledGrant, error: GrantError) -> Refusal {
        Refusal { slot: scheduled.slot, rnti: scheduled.grant.rnti, line: self.line, error }
    }

    fn read_line(&mut self) -> Result<bool> {
        self.text.clear();
        self.line += 1;
        let mut read = 0;
        loop {
            let buffer = self.reader.fill_buf().map_err(Error::io(&self.path))?;
            let end = buffer.iter().position(|byte| b"\r\n".contains(byte));
            let (part, is_last) = (&buffer[..end.unwrap_or(buffer.len())], buffer.is_empty());
            read += part.len();
            ensure!(
                read <= LINE_BYTES_MAX,
                "{}, line {}: it is over {LINE_BYTES_MAX} bytes; put each grant on its own line",
                self.path.display(),
                self.line
            );
            // Grants are ASCII, so this reads past byte order marks and through UTF-16.
            self.text.extend(part.iter().filter(|byte| !b"\0\xef\xbb\xbf\xfe\xff".contains(byte)));
            let (ending, used) =
                (end.map(|end| buffer[end]), part.len() + usize::from(end.is_some()));
            self.reader.consume(used);
            if is_last {
                return Ok(read > 0);
            }
            let Some(ending) = ending else { continue };
            let after_return = std::mem::replace(&mut self.after_return, ending == b'\r');
            if !(after_return && ending == b'\n' && self.text.is_empty()) {
                return Ok(true);
            }
        }
    }
}

/// The line that stands for a refused grant's block.
#[derive(Serialize)]
#[serde(tag = "type", rename = "refused")]
pub(super) struct Refusal {
    slot: u64,
    rnti: u16,
    line: u64,
    #[serde(serialize_with = "as_text")]
    error: GrantError,
}

fn as_text<S: Serializer>(error: &GrantError, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(error)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { slot, rnti, line, error } = self;
        write!(f, "slot {slot}, RNTI {rnti}: the grant on line {line} is refused: {error}")
    }
}
