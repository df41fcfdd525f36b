//! The libraries whose current stream is known.

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

/// PyTorch or CuPy, if the program has imported it.
pub struct Library<'py> {
    module: Bound<'py, PyAny>,
    is_torch: bool,
}

impl<'py> Library<'py> {
    pub fn imported(py: Python<'py>) -> PyResult<Vec<Self>> {
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let (modules, mut found) = (MODULES.import(py, "sys", "modules")?, Vec::new());
        for (name, is_torch) in [(intern!(py, "torch"), true), (intern!(py, "cupy"), false)] {
            let module = modules.get_item(name)?.filter(|module| !module.is_none());
            found.extend(module.map(|module| Self { module, is_torch }));
        }
        Ok(found)
    }

    pub(super) fn owns(&self, tensor: &Bound<'py, PyAny>) -> bool {
        let py = tensor.py();
        let class = if self.is_torch { intern!(py, "Tensor") } else { intern!(py, "ndarray") };
        self.module.getattr(class).and_then(|class| tensor.is_instance(&class)).unwrap_or(false)
    }

    /// Whether it can have a stream other than the default. Asking PyTorch sooner would start it.
    pub fn has_started(&self) -> PyResult<bool> {
        Ok(!self.is_torch || self.cuda()?.call_method0("is_initialized")?.is_truthy()?)
    }

    /// The `CUstream` that this thread's work on `gpu` goes to.
    pub fn current_stream(&self, gpu: usize) -> PyResult<usize> {
        let py = self.module.py();
        let (function, handle) = match self.is_torch {
            true => (intern!(py, "current_stream"), intern!(py, "cuda_stream")),
            false => (intern!(py, "get_current_stream"), intern!(py, "ptr")),
        };
        self.cuda()?.call_method1(function, (gpu,))?.getattr(handle)?.extract()
    }

    /// Does `work` with `gpu` as the current device. PyTorch exports tensors of no other, and both
    /// libraries order only that one's stream.
    pub(super) fn on<T>(&self, gpu: usize, work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
        let py = self.module.py();
        let class = if self.is_torch { intern!(py, "device") } else { intern!(py, "Device") };
        let guard = self.cuda()?.call_method1(class, (gpu,))?;
        guard.call_method0(intern!(py, "__enter__"))?;
        let outcome = work();
        guard.call_method1(intern!(py, "__exit__"), (py.None(), py.None(), py.None()))?;
        outcome
    }

    fn cuda(&self) -> PyResult<Bound<'py, PyAny>> {
        self.module.getattr(intern!(self.module.py(), "cuda"))
    }
}

/// The `CUstream` of a stream of PyTorch or CuPy, or of any that has `__cuda_stream__`.
pub fn stream_handle(stream: &Bound<'_, PyAny>) -> PyResult<usize> {
    for name in ["cuda_stream", "ptr"] {
        if let Some(handle) = stream.getattr_opt(name)? {
            return handle.extract();
        }
    }
    let Some(protocol) = stream.getattr_opt("__cuda_stream__")? else {
        let why = format!("{stream} is no stream: pass one of PyTorch or CuPy");
        return Err(PyTypeError::new_err(why));
    };
    let (_version, handle): (u32, usize) = protocol.call0()?.extract()?;
    Ok(handle)
}
