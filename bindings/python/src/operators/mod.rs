//! Everything that maps arrays to arrays: operators, channel draws and models.

mod job;
mod prepared;

use std::ffi::CStr;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde_json::json;

use self::job::Settings;
pub(crate) use self::job::{Job, Taker};
use self::prepared::{Call, Prepared};
use crate::{Answer, Arguments, Handle, released, settings};

impl Handle for Prepared {
    const NAME: &'static CStr = c"arenaphy.operator";
}

/// Gives the handle, and as JSON its arrays and delays.
pub fn bind(arguments: Arguments<'_, '_>) -> Answer {
    let (settings, py): (Settings, _) = (settings::read(arguments)?, arguments.py());
    let prepared = released(py, || settings.prepare())?;
    let about = json!([prepared.arrays, prepared.delays]).to_string();
    (prepared.wrap(py)?, about).into_py_any(py)
}

pub fn run(arguments: Arguments<'_, '_>) -> Answer {
    let call: Call = arguments.get_item(1)?.extract()?;
    Prepared::with(arguments, |prepared| (prepared.run)(&call))?;
    Ok(arguments.py().None())
}
