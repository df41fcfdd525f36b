//! Output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
#[cfg(feature = "cli")]
use std::{
    io::Seek,
    os::unix::fs::{FileExt, MetadataExt},
};

use crate::error::{Error, Result, invalid};

/// The buffer of each output file.
pub(crate) const WRITER_BYTES: usize = 64 << 10;

/// A file that replaces its path only in [`Self::finish`], and leaves nothing behind if dropped.
/// FIFOs and devices are written directly. It does not allocate after `create`.
pub(crate) struct OutputFile {
    writer: BufWriter<File>,
    path: PathBuf,
    temporary: Option<PathBuf>,
}

impl OutputFile {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| invalid!("cannot write {}: {error}", path.display()))
    }

    fn open(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
        let direct = existing.as_ref().is_some_and(|existing| !existing.is_file())
            || descriptors.iter().any(|name| path.starts_with(name));
        let buffered = |file| BufWriter::with_capacity(WRITER_BYTES, file);
        if direct {
            let writer = buffered(File::options().append(true).open(path)?);
            return Ok(Self { writer, path: path.into(), temporary: None });
        }
        if existing.is_some() {
            // Renaming would go round a file's write protection.
            File::options().write(true).open(path)?;
        }
        // A link is written through, not replaced.
        let path = if path.is_symlink() { fs::canonicalize(path)? } else { path.into() };
        let temporary = path.with_file_name(format!(".arenaphy-{:016x}.part", fastrand::u64(..)));
        let file = File::create_new(&temporary)?;
        let output = Self { writer: buffered(file), path, temporary: Some(temporary) };
        if let Some(existing) = existing {
            output.writer.get_ref().set_permissions(existing.permissions())?;
        }
        Ok(output)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.write_all(bytes).map_err(Error::io(&self.path))
    }

    /// Hands what is buffered to the reader of a FIFO; a file is left to fill its buffer.
    #[cfg(feature = "cli")]
    pub(crate) fn flush_if_live(&mut self) -> Result<()> {
        match self.temporary {
            Some(_) => Ok(()),
            None => self.writer.flush().map_err(Error::io(&self.path)),
        }
    }

    #[cfg(feature = "cli")]
    pub(super) fn can_patch(&mut self) -> bool {
        self.writer.stream_position().is_ok()
    }

    /// Replaces bytes that were written before.
    #[cfg(feature = "cli")]
    pub(super) fn patch(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        let flushed = self.writer.flush();
        flushed
            .and_then(|()| self.writer.get_ref().write_all_at(bytes, at))
            .map_err(Error::io(&self.path))
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.writer.flush().map_err(Error::io(&self.path))?;
        if let Some(temporary) = &self.temporary {
            fs::rename(temporary, &self.path).map_err(Error::io(&self.path))?;
        }
        self.temporary = None;
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = fs::remove_file(temporary);
        }
    }
}

/// Whether two paths name one regular file, through whatever links, or one that is yet to be made.
#[cfg(feature = "cli")]
pub(crate) fn same_file(a: &Path, b: &Path) -> bool {
    let place = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    match (fs::metadata(a), fs::metadata(b)) {
        (Ok(a), Ok(b)) => a.is_file() && (a.dev(), a.ino()) == (b.dev(), b.ino()),
        _ => place(a).is_some_and(|a| Some(a) == place(b)),
    }
}
