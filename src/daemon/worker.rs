//! The thread between the rings: samples into the receiver, results out to the sinks.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::allocations::watched;
use super::grants::GrantPort;
use super::ring::{Drain, Piece};
use super::sink::{Content, RECORD_BYTES_MAX, Sink};
use super::stats::Stats;
use super::threads::{Flag, TICK};
use crate::error::Result;
use crate::io::{packet_header, record_header};
use crate::resident;
use crate::{Event, Receiver};

/// The most that is fed between two looks at the rest of the world.
const STEP_BYTES: usize = 256 << 10;

/// Why the worker returned.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Halt {
    Paused,
    /// The source is gone, and every sample of it has been decoded.
    Drained,
}

/// What the receiver's thread owns while it runs. A reload borrows it back, and swaps parts.
pub(super) struct Worker {
    pub drain: Option<Drain>,
    pub receiver: Option<Receiver>,
    pub grants: Option<GrantPort>,
    pub results: Results,
}

impl Worker {
    pub fn new(stats: &Arc<Stats>) -> Self {
        let results = Results {
            sinks: vec![],
            line: resident::zeros(RECORD_BYTES_MAX),
            stats: Arc::clone(stats),
        };
        Self { drain: None, receiver: None, grants: None, results }
    }

    pub fn run(&mut self, pause: &Flag) -> Result<Halt> {
        let Self { drain: Some(drain), receiver: Some(receiver), grants, results } = self else {
            return Ok(Halt::Drained);
        };
        let stats = Arc::clone(&results.stats);
        let mut published = Instant::now();
        let halt = watched(|| {
            while !pause.get() {
                stats.heartbeat.add(1);
                if published.elapsed() > TICK {
                    stats.backlog_bytes.set(drain.backlog_bytes() as u64);
                    stats.collect(receiver, false);
                    published = Instant::now();
                }
                if step(drain, grants.as_mut(), receiver, results)? {
                    return Ok(Halt::Drained);
                }
            }
            Ok(Halt::Paused)
        });
        stats.collect(receiver, true);
        halt
    }

    /// Frees the receiver, after delivering what it holds.
    pub fn retire_receiver(&mut self) -> Result<()> {
        let Some(mut receiver) = self.receiver.take() else { return Ok(()) };
        let finished = receiver.finish().and_then(|()| self.results.take_all(&mut receiver));
        self.results.stats.collect(&mut receiver, true);
        finished
    }
}

/// Handles the ring's next piece, and says whether that was the last.
fn step(
    drain: &mut Drain,
    grants: Option<&mut GrantPort>,
    receiver: &mut Receiver,
    results: &mut Results,
) -> Result<bool> {
    let piece = drain.peek();
    // In this order, so that a grant which came before these samples is never late.
    if let Some(grants) = grants {
        grants.serve(receiver, &results.stats);
    }
    match piece {
        Piece::Samples(first, bytes) => {
            let stride = receiver.stride();
            let samples = bytes.len().min(STEP_BYTES) / stride;
            let deliver = |event: Event<'_>| {
                results.deliver(&event);
                Ok(())
            };
            let fed = receiver
                .seek(first)
                .and_then(|()| receiver.feed(&bytes[..samples * stride], deliver));
            // Also after a fault, so that the next receiver repeats no result.
            drain.consume(samples);
            results.stats.samples_processed.add(samples as u64);
            fed.map(|()| false)
        }
        Piece::Empty => {
            results.take_all(receiver)?;
            drain.wait(TICK);
            Ok(false)
        }
        end => {
            let closed = end == Piece::Closed;
            receiver.finish()?;
            results.take_all(receiver)?;
            Ok(closed)
        }
    }
}

pub(super) struct Results {
    pub sinks: Vec<Sink>,
    line: Vec<u8>,
    stats: Arc<Stats>,
}

impl Results {
    fn take_all(&mut self, receiver: &mut Receiver) -> Result<()> {
        while let Some(event) = receiver.wait()? {
            self.deliver(&event);
        }
        Ok(())
    }

    fn deliver(&mut self, event: &Event<'_>) {
        let (payload, good) = (event.payload(), event.checksum_ok() != Some(false));
        match (event, event.checksum_ok()) {
            #[cfg(feature = "nn")]
            (Event::Fault(fault), _) => self.stats.model_faults.add(fault),
            (_, None) => self.stats.bursts.add(1),
            (_, Some(true)) => self.stats.crc_passed.add(1),
            (_, Some(false)) => self.stats.crc_failed.add(1),
        }
        self.stats.payload_bytes.add(if good { payload.len() as u64 } else { 0 });
        let mut line_len = None;
        for sink in &mut self.sinks {
            match sink.plan.content {
                Content::Lines => {
                    match line_len.get_or_insert_with(|| write_line(event, &mut self.line)) {
                        Some(len) => sink.send(&[&self.line[..*len]]),
                        None => sink.stats.dropped.add(1),
                    }
                }
                Content::Packets(_) => {
                    if let Some(header) = packet_header(event) {
                        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                        sink.send(&[
                            &record_header(now, header.len() + payload.len()),
                            &header,
                            payload,
                        ]);
                    }
                }
                Content::Bytes if good && !payload.is_empty() => sink.send(&[payload]),
                Content::Bytes => {}
            }
        }
    }
}

/// The length of the event's JSON line, if it fits.
fn write_line(event: &Event<'_>, line: &mut [u8]) -> Option<usize> {
    let mut cursor = std::io::Cursor::new(line);
    event.write_json(&mut cursor).ok().map(|()| cursor.position() as usize)
}
