//! Short ways to refuse a user's input.

pub(crate) use arenaphy::{Error, Result};

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { arenaphy::Error::Invalid(format!($($message)*)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(crate::error::invalid!($($message)*));
        }
    };
}

pub(crate) use {ensure, invalid};
