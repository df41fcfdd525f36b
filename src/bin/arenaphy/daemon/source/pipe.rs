//! Raw samples from standard input, a FIFO or a device.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use arenaphy::config::serve;
use arenaphy::resident;

use super::interface::{Ending, STAGING_BYTES, Source, streaming};
use crate::daemon::ring::Feed;
use crate::daemon::threads::readable;
use crate::error::{Error, Result};

/// `None` for standard input.
fn path(settings: &serve::Pipe) -> Option<&Path> {
    settings.path.as_deref().filter(|path| *path != Path::new("-"))
}

pub(super) fn is_standard_input(source: &serve::Source) -> bool {
    matches!(source, serve::Source::Pipe(pipe) if path(pipe).is_none())
}

pub(super) fn is_file(settings: &serve::Pipe) -> bool {
    path(settings).unwrap_or(Path::new("/dev/stdin")).is_file()
}

pub(super) struct Pipe {
    path: Option<PathBuf>,
    staging: Vec<u8>,
}

impl Pipe {
    pub fn new(settings: &serve::Pipe) -> Self {
        Self { path: path(settings).map(PathBuf::from), staging: resident::zeros(STAGING_BYTES) }
    }

    fn deliver(&mut self, feed: &mut Feed) -> io::Result<Ending> {
        let mut file = match &self.path {
            // Without the flag, opening a FIFO waits for its writer and cannot be stopped.
            Some(path) => File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?,
            None => io::stdin().as_fd().try_clone_to_owned()?.into(),
        };
        let may_return = self.path.is_some() && !file.metadata()?.is_file();
        streaming(feed, |feed| {
            while !feed.stop.get() {
                if !readable([file.as_fd()]) {
                    continue;
                }
                match file.read(&mut self.staging) {
                    Ok(0) if may_return => return Ok(Ending::Disconnected),
                    Ok(0) => break,
                    Ok(read) => feed.write(&self.staging[..read]),
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::Interrupted | ErrorKind::WouldBlock
                        ) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(Ending::Finished)
        })
    }
}

impl Source for Pipe {
    fn run(&mut self, feed: &mut Feed) -> Result<Ending> {
        let ending = self.deliver(feed);
        ending.map_err(Error::io(self.path.as_deref().unwrap_or(Path::new("standard input"))))
    }
}
