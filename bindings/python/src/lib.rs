//! `arenaphy._native`. It takes settings as JSON and arrays as addresses, and trusts both: the
//! Python half checks them first.

mod operators;
mod pipelines;
mod receivers;
mod settings;
mod simulation;

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Mutex;

use arenaphy::Error;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyCapsule, PyDict, PyTuple};

type Arguments<'a, 'py> = &'a Bound<'py, PyTuple>;
type Answer = PyResult<Py<PyAny>>;
type Function = fn(Arguments<'_, '_>) -> Answer;

const FUNCTIONS: [(&CStr, Function); 18] = [
    (c"plan", receivers::plan),
    (c"receiver", receivers::bind),
    (c"feed", receivers::feed),
    (c"finish", receivers::finish),
    (c"schedule", receivers::schedule),
    (c"operator", operators::bind),
    (c"run", operators::run),
    (c"planner", pipelines::planner),
    (c"wire", pipelines::wire),
    (c"plan_pipeline", pipelines::plan),
    (c"bind_pipeline", pipelines::bind),
    (c"run_pipeline", pipelines::run),
    (c"access", pipelines::access),
    (c"ledger", pipelines::ledger),
    (c"gpus", pipelines::gpus),
    (c"simulate", simulation::simulate),
    (c"add_reports", simulation::add_reports),
    (c"tabulate", simulation::tabulate),
];

static mut DEFINITION: ffi::PyModuleDef = ffi::PyModuleDef {
    m_base: ffi::PyModuleDef_HEAD_INIT,
    m_name: c"_native".as_ptr(),
    m_doc: c"The native half of arenaphy.".as_ptr(),
    m_size: -1,
    m_methods: null_mut(),
    m_slots: null_mut(),
    m_traverse: None,
    m_clear: None,
    m_free: None,
};

/// # Safety
/// Only the interpreter may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PyInit__native() -> *mut ffi::PyObject {
    Python::attach(|py| {
        module(py).map(Bound::into_ptr).unwrap_or_else(|error| {
            error.restore(py);
            null_mut()
        })
    })
}

fn module(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: the definition lives for ever, and the call gives a new reference or null.
    let module =
        unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyModule_Create(&raw mut DEFINITION)) }?;
    module.setattr("VERSION", env!("CARGO_PKG_VERSION"))?;
    for (name, function) in FUNCTIONS {
        let call = move |arguments: &Bound<'_, PyTuple>, _: Option<&Bound<'_, PyDict>>| {
            function(arguments)
        };
        let function = PyCFunction::new_closure(py, Some(name), None, call)?;
        module.setattr(name.to_string_lossy().as_ref(), function)?;
    }
    Ok(module)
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

/// What Python holds as a capsule. Threads take turns with it.
trait Handle: Sized + Send + 'static {
    const NAME: &'static CStr;

    fn wrap(self, py: Python<'_>) -> PyResult<Bound<'_, PyCapsule>> {
        // Unless PyO3 knows that it is attached, it frees a stage's function only at the next call.
        let free = |handle, _| _ = Python::try_attach(|_| drop(handle));
        PyCapsule::new_with_value_and_destructor(py, Mutex::new(self), Self::NAME, free)
    }

    /// Does `work`, without the GIL, on the handle that is the first argument.
    fn with<T: Send>(
        arguments: Arguments<'_, '_>,
        work: impl FnOnce(&mut Self) -> arenaphy::Result<T> + Send,
    ) -> PyResult<T> {
        let capsule = arguments.get_item(0)?.cast_into::<PyCapsule>()?;
        // SAFETY: only `wrap` makes a capsule of this name, and `capsule` keeps it alive.
        let held =
            unsafe { capsule.pointer_checked(Some(Self::NAME))?.cast::<Mutex<Self>>().as_ref() };
        let broken =
            |_| Error::Device("an earlier call failed midway: make this object again".into());
        released(arguments.py(), || work(&mut *held.lock().map_err(broken)?))
    }
}
