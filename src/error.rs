//! The crate's one error type.

use std::path::{Path, PathBuf};

use crate::text::Printable;

/// Why something could not be done. Each message names the cause and, where there is one, the fix.
///
/// A message prints with its control characters escaped, so it is safe in a terminal or a log.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A config, an argument or an input file is wrong.
    #[error("{}", Printable::line(.0))]
    Invalid(String),
    /// The plan passes its budget. Nothing was reserved.
    #[error("{}", Printable::lines(.0))]
    DoesNotFit(Box<crate::memory::Refusal>),
    /// A device is missing, or failed while running.
    #[error("{}", Printable::line(.0))]
    Device(String),
    /// The system or the GPU refused memory that the plan had counted on.
    #[error("{}", Printable::line(.0))]
    OutOfMemory(String),
    /// A model met a value that it cannot hold: an overflow, or an index out of range.
    #[error("{}", Printable::line(.0))]
    Numeric(String),
    /// Reading or writing failed while running.
    #[error("{}: {}", Printable::line(path.display()), Printable::line(source))]
    Io {
        /// The file, or a name such as `standard input`.
        path: PathBuf,
        /// What the system reported.
        source: std::io::Error,
    },
}

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Attaches `path` to a system error: `file.read(..).map_err(Error::io(path))`.
    pub fn io(path: &(impl AsRef<Path> + ?Sized)) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.as_ref().to_owned(), source }
    }
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)*)));
        }
    };
}

pub(crate) use {ensure, invalid};
