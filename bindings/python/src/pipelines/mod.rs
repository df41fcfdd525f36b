//! Pipelines that Python composes: one handle holds a planner, then its plan, then the pipeline.

mod blocks;
mod steps;

use std::ffi::CStr;
use std::path::PathBuf;

use arenaphy::memory::Region;
use arenaphy::pipeline::{AnyTensor, Pipeline, Planner};
use arenaphy::{Device, Error, Plan, Result, Target};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::Deserialize;
use serde_json::json;

use self::steps::{Attachments, Step};
use crate::settings::{self, Place};
use crate::{Answer, Arguments, Handle, receivers, released};

#[derive(Deserialize)]
struct Settings {
    place: Place,
    board: Option<PathBuf>,
}

#[derive(Default)]
enum Phase {
    Composing(Box<Planner>),
    Planned(Box<Plan>),
    Bound(Box<Pipeline>),
    #[default]
    Failed,
}

struct Chain {
    phase: Phase,
    /// `None` if it is planned for a board.
    device: Option<Device>,
    /// Python knows each by its place here.
    tensors: Vec<AnyTensor>,
}

impl Handle for Chain {
    const NAME: &'static CStr = c"arenaphy.pipeline";
}

impl Chain {
    fn plan(&mut self) -> Result<&Plan> {
        self.phase = match std::mem::take(&mut self.phase) {
            Phase::Composing(planner) => Phase::Planned(planner.finish()?.into()),
            later => later,
        };
        match &self.phase {
            Phase::Planned(plan) => Ok(plan),
            _ => Err(Error::Invalid("this planner is used up: make another".into())),
        }
    }

    fn pipeline(&mut self) -> Result<(&mut Pipeline, &[AnyTensor])> {
        match &mut self.phase {
            Phase::Bound(pipeline) => Ok((pipeline, &self.tensors)),
            _ => Err(Error::Invalid("this pipeline is not bound".into())),
        }
    }
}

fn find(tensors: &[AnyTensor], index: usize) -> Result<AnyTensor> {
    tensors.get(index).copied().ok_or_else(|| Error::Invalid(format!("there is no tensor {index}")))
}

pub fn planner(arguments: Arguments<'_, '_>) -> Answer {
    let (Settings { place, board }, py) = (settings::read(arguments)?, arguments.py());
    let chain = released(py, || {
        let device = board.is_none().then(|| place.open()).transpose()?;
        let target =
            device.as_ref().map_or_else(|| place.target(board.as_deref()), |it| Ok(it.target()))?;
        let planner = Planner::new(&place.budget()?.into_iter().fold(target, Target::with_budget));
        Ok(Chain { phase: Phase::Composing(planner.into()), device, tensors: Vec::new() })
    })?;
    chain.wrap(py)?.into_py_any(py)
}

/// Takes a step as JSON, a constant's values and a stage's function. Gives the tensors that it makes.
pub fn wire(arguments: Arguments<'_, '_>) -> Answer {
    let (_, step, values, routine): (Py<PyAny>, String, Vec<u8>, Py<PyAny>) =
        arguments.extract()?;
    let step: Step =
        serde_json::from_str(&step).map_err(|error| PyValueError::new_err(error.to_string()))?;
    let made = Chain::with(arguments, |Chain { phase, tensors, .. }| {
        let Phase::Composing(planner) = phase else {
            return Err(Error::Invalid("this planner is finished: nothing can be added".into()));
        };
        let inputs =
            step.inputs.iter().map(|&index| find(tensors, index)).collect::<Result<Vec<_>>>()?;
        let (first, attachments) = (tensors.len(), Attachments { values, routine });
        tensors.extend(step.action.apply(planner, &inputs, attachments)?);
        let describe = |(index, it): (usize, &AnyTensor)| {
            json!([index, it.name(), it.dtype().name(), it.shape()])
        };
        Ok(json!(Vec::from_iter(tensors.iter().enumerate().skip(first).map(describe))))
    })?;
    made.to_string().into_py_any(arguments.py())
}

pub fn plan(arguments: Arguments<'_, '_>) -> Answer {
    let plan = Chain::with(arguments, |chain| chain.plan().map(receivers::describe))?;
    plan.to_string().into_py_any(arguments.py())
}

pub fn bind(arguments: Arguments<'_, '_>) -> Answer {
    Chain::with(arguments, |chain| {
        chain.plan()?.check()?;
        let for_board =
            || Error::Invalid("a plan for a board cannot be bound: leave out `board`".into());
        let device = chain.device.as_ref().ok_or_else(for_board)?;
        if let Phase::Planned(plan) = std::mem::take(&mut chain.phase) {
            chain.phase = Phase::Bound(plan.bind(device)?.into());
        }
        Ok(())
    })?;
    Ok(arguments.py().None())
}

/// Each tensor with the address of its array.
type Ports = Vec<(usize, usize)>;
/// The external tensors' addresses, their stream, and whether to wait for the unit.
type External = (Vec<usize>, usize, bool);

pub fn run(arguments: Arguments<'_, '_>) -> Answer {
    let (_, inputs, outputs, external): (Py<PyAny>, Ports, Ports, External) =
        arguments.extract()?;
    let (addresses, stream, waits) = external;
    Chain::with(arguments, |chain| {
        let (pipeline, tensors) = chain.pipeline()?;
        for (index, address) in inputs {
            let room = pipeline.input(find(tensors, index)?)?;
            // SAFETY: the Python half holds each array, and has checked its type and shape.
            room.copy_from_slice(unsafe {
                std::slice::from_raw_parts(address as *const u8, room.len())
            });
        }
        match addresses.is_empty() {
            true => pipeline.submit()?,
            // SAFETY: the same, and the arrays' library orders the stream's work.
            false => unsafe { pipeline.submit_external(&addresses, stream) }?,
        }
        while waits && pipeline.wait()? {}
        for (index, address) in outputs {
            let values = pipeline.output(find(tensors, index)?)?;
            // SAFETY: the Python half has just made each array, with the tensor's type and shape.
            unsafe { std::slice::from_raw_parts_mut(address as *mut u8, values.len()) }
                .copy_from_slice(values);
        }
        Ok(())
    })?;
    Ok(arguments.py().None())
}

/// Sets a persistent tensor to the given bytes; or, with none, gives its own.
pub fn access(arguments: Arguments<'_, '_>) -> Answer {
    let (_, index, given): (Py<PyAny>, usize, Option<Vec<u8>>) = arguments.extract()?;
    let values = Chain::with(arguments, |chain| {
        let (pipeline, tensors) = chain.pipeline()?;
        let tensor = find(tensors, index)?;
        if let Some(given) = given {
            return pipeline.write(tensor, &given).map(|()| Vec::new());
        }
        let mut values = vec![0; tensor.bytes()];
        pipeline.read(tensor, &mut values).map(|()| values)
    })?;
    PyBytes::new(arguments.py(), &values).into_py_any(arguments.py())
}

/// Resets the `state`, the `peak` or nothing, and gives the arena's accounts.
pub fn ledger(arguments: Arguments<'_, '_>) -> Answer {
    let reset: String = arguments.get_item(1)?.extract()?;
    let accounts = Chain::with(arguments, |chain| {
        let (pipeline, _) = chain.pipeline()?;
        match reset.as_str() {
            "state" => pipeline.reset()?,
            "peak" => pipeline.ledger_mut().reset_peak(),
            _ => {}
        }
        let ledger = pipeline.ledger();
        let usages = Region::ALL.map(|region| ledger.usage(region));
        Ok(json!({
            "reserved_bytes": ledger.reserved_bytes(),
            "allocated_bytes": usages.iter().map(|usage| usage.allocated_bytes).sum::<u64>(),
            "peak_bytes": usages.iter().map(|usage| usage.peak_bytes).sum::<u64>(),
            "text": ledger.to_string(),
        }))
    })?;
    accounts.to_string().into_py_any(arguments.py())
}

/// None where there is no driver.
pub fn gpus(arguments: Arguments<'_, '_>) -> Answer {
    let gpus = released(arguments.py(), || Ok(Device::gpus().unwrap_or_default()))?;
    json!(gpus).to_string().into_py_any(arguments.py())
}
