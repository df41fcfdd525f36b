//! `arenaphy._native`. It takes settings as JSON, and arrays as they are: `arrays` checks those.

mod arrays;
mod devices;
mod operators;
mod pipelines;
mod receivers;
mod settings;
mod simulation;

use std::sync::Mutex;

use arenaphy::Error;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// The native half of arenaphy.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    use crate::devices::{Device, Event, gpus};
    #[pymodule_export]
    use crate::operators::Operator;
    #[pymodule_export]
    use crate::pipelines::{Loan, Pipeline};
    #[pymodule_export]
    use crate::receivers::{Receiver, plan};
    #[pymodule_export]
    use crate::simulation::{add_reports, simulate, tabulate};
}

/// Does `work` without the GIL.
fn released<T: Send>(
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
fn in_turn<S: Send, T: Send>(
    py: Python<'_>,
    state: &Mutex<S>,
    work: impl FnOnce(&mut S) -> arenaphy::Result<T> + Send,
) -> PyResult<T> {
    let broken = |_| Error::Device("an earlier call failed midway: make this object again".into());
    released(py, || work(&mut *state.lock().map_err(broken)?))
}
