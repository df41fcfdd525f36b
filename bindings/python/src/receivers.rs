//! Planning and running receivers.

use std::ffi::CStr;
use std::path::PathBuf;

use arenaphy::io::Samples;
use arenaphy::nr::ScheduledGrant;
use arenaphy::{Error, Event, Plan, Receiver, Result};
use bytemuck::cast_slice;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::json;

use crate::settings::{self, Description, Place};
use crate::{Answer, Arguments, Handle, released};

#[derive(Deserialize)]
struct Settings {
    config: Description,
    place: Place,
    board: Option<PathBuf>,
    recording: Option<PathBuf>,
}

struct Session {
    receiver: Receiver,
    recording: Option<Samples>,
}

impl Handle for Session {
    const NAME: &'static CStr = c"arenaphy.receiver";
}

/// A result's JSON, and then the bytes of its payload, symbols, LLRs and channel.
type Row = (Vec<u8>, Vec<u8>, Vec<u8>, Vec<u8>, Vec<u8>);

pub fn plan(arguments: Arguments<'_, '_>) -> Answer {
    let Settings { config, place, board, .. } = settings::read(arguments)?;
    let text = released(arguments.py(), || {
        let target = place.target(board.as_deref())?;
        Ok(describe(&*Receiver::plan(&config.load(place.size()?)?, &target)?))
    })?;
    text.to_string().into_py_any(arguments.py())
}

/// The fields of Python's `Plan`.
pub fn describe(plan: &Plan) -> serde_json::Value {
    let items = plan.sheet().items().iter().map(|it| json!([it.name, it.bytes, it.known.name()]));
    json!({
        "fits": plan.fits(),
        "budget_bytes": plan.budget().map(|budget| budget.bytes),
        "planned_bytes": plan.planned_bytes(),
        "arena_bytes": plan.arena_bytes(),
        "items": Vec::from_iter(items),
        "text": plan.to_string(),
    })
}

/// Gives the handle, the name of its sample format, and the bytes of one sample of every antenna.
pub fn bind(arguments: Arguments<'_, '_>) -> Answer {
    let (Settings { config, place, recording, .. }, py) =
        (settings::read(arguments)?, arguments.py());
    let (session, format) = released(py, || {
        let mut config = config.load(place.size()?)?;
        let recording = recording.map(|path| Samples::open(path, &mut config)).transpose()?;
        let receiver = Receiver::new(&config, &place.open()?)?;
        Ok((Session { receiver, recording }, config.input.format.unwrap_or_default().to_string()))
    })?;
    let stride = session.receiver.stride();
    (session.wrap(py)?, format, stride).into_py_any(py)
}

/// Feeds the bytes at an address, or with none the recording's next. `None` at the recording's end.
pub fn feed(arguments: Arguments<'_, '_>) -> Answer {
    let place: Option<(usize, usize)> = arguments.get_item(1)?.extract()?;
    let rows = Session::with(arguments, |Session { receiver, recording }| {
        let mut rows = Vec::new();
        let bytes = match (place, recording) {
            // SAFETY: the Python half holds the array during the call.
            (Some((start, len @ 1..)), _) => unsafe {
                std::slice::from_raw_parts(start as *const u8, len)
            },
            (None, Some(recording)) => {
                let goes_on = recording.feed(receiver, |event| keep(event, &mut rows))?;
                drain(receiver, &mut rows)?;
                return Ok((goes_on || !rows.is_empty()).then_some(rows));
            }
            _ => &[],
        };
        receiver.feed(bytes, |event| keep(event, &mut rows))?;
        drain(receiver, &mut rows)?;
        Ok(place.is_some().then_some(rows))
    })?;
    rows.into_py_any(arguments.py())
}

pub fn finish(arguments: Arguments<'_, '_>) -> Answer {
    let mut rows = Vec::new();
    Session::with(arguments, |Session { receiver, .. }| {
        receiver.finish()?;
        drain(receiver, &mut rows)
    })?;
    rows.into_py_any(arguments.py())
}

pub fn schedule(arguments: Arguments<'_, '_>) -> Answer {
    let text: String = arguments.get_item(1)?.extract()?;
    Session::with(arguments, |Session { receiver, .. }| {
        let ScheduledGrant { slot, grant, .. } = ScheduledGrant::from_json(text.as_bytes())?;
        Ok(receiver.schedule(slot, &grant)?)
    })?;
    Ok(arguments.py().None())
}

fn drain(receiver: &mut Receiver, rows: &mut Vec<Row>) -> Result<()> {
    while let Some(event) = receiver.wait()? {
        keep(event, rows)?;
    }
    Ok(())
}

fn keep(event: Event<'_>, rows: &mut Vec<Row>) -> Result<()> {
    let (symbols, llrs, channel) = match event {
        Event::Burst(burst) => (burst.symbols, burst.llrs.to_vec(), burst.channel),
        Event::Block(block) => (&[][..], block.llrs().collect(), &[][..]),
        Event::Frame(frame) => (&[][..], Vec::new(), frame.channel),
        _ => Default::default(),
    };
    let fields = serde_json::to_vec(&event).map_err(|error| Error::Device(error.to_string()))?;
    let [symbols, channel] = [symbols, channel].map(|values| cast_slice::<_, u8>(values).to_vec());
    rows.push((
        fields,
        event.payload().to_vec(),
        symbols,
        cast_slice::<f32, u8>(&llrs).to_vec(),
        channel,
    ));
    Ok(())
}
