//! Calls into the library, which let Python's other threads run meanwhile.

use std::sync::Mutex;

use arenaphy::Error;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// Does `work` without the GIL.
pub(crate) fn released<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> arenaphy::Result<T> + Send,
) -> PyResult<T> {
    py.detach(work).map_err(|error| match &error {
        Error::Invalid(_) => PyValueError::new_err(error.to_string()),
        Error::DoesNotFit(_) | Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
        Error::Io { .. } => PyOSError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    })
}

/// Does `work` without the GIL, on state that Python's threads take turns with.
pub(crate) fn in_turn<S: Send, T: Send>(
    py: Python<'_>,
    state: &Mutex<S>,
    work: impl FnOnce(&mut S) -> arenaphy::Result<T> + Send,
) -> PyResult<T> {
    let broken = |_| Error::Device("an earlier call failed midway: make this object again".into());
    released(py, || work(&mut *state.lock().map_err(broken)?))
}
