//! The copies between device buffers and their pinned twins.

use super::command::Role;
use super::placement::lifetime;
use super::planner::{Buffer, Twin};
use super::{Buf, Command, Launch, Stage, kernel_source};
use crate::device::Target;
use crate::memory::arena::Span;

/// As in `kernels/transfer.cu`.
const THREADS: usize = 256;
const WORD_BYTES: usize = 16;
const BLOCK_BYTES: usize = THREADS * 4 * WORD_BYTES;

/// Adds them to a program.
pub(super) fn add_transfers(target: &Target, buffers: &[Buffer], stages: &mut Vec<Stage>) {
    let transfer = |name, from: Span, to| {
        let copy = copy_across(target, from, to);
        Stage { uses: copy.uses(), ..Stage::new(name).cost(0, from.bytes).cuda(copy) }
    };
    for (index, buffer) in buffers.iter().enumerate() {
        let (Some(twin), Some(live)) = (buffer.twin, lifetime(stages, index)) else { continue };
        let used = |written_only: bool| {
            let uses = stages.iter().flat_map(|stage| &stage.uses);
            let uses =
                uses.filter(|claim| claim.span.buffer == index && claim.writes >= written_only);
            uses.map(|claim| claim.span).reduce(hull)
        };
        match twin {
            Twin::Source(buffer) => {
                let Some(to) = used(false) else { continue };
                stages.insert(live.start, transfer("upload", Span { buffer, ..to }, to));
            }
            Twin::Destination(buffer) => {
                let Some(from) = used(true) else { continue };
                stages.push(transfer("download", from, Span { buffer, ..from }));
            }
        }
    }
}

/// A kernel starts sooner than the copy engine, but holds multiprocessors while it waits for the bus.
/// So it takes only what leaves most of a card to the other lanes.
fn copy_across(target: &Target, from: Span, to: Span) -> Command {
    const MULTIPROCESSORS_MIN: usize = 32;
    let blocks = from.bytes.div_ceil(BLOCK_BYTES);
    let has_room = target.gpu.is_some_and(|gpu| {
        !gpu.integrated && gpu.multiprocessors >= blocks.max(MULTIPROCESSORS_MIN)
    });
    if !has_room || !from.start.is_multiple_of(WORD_BYTES) {
        return Command::Copy { from, to };
    }
    let launch = Launch::new(kernel_source!("transfer.cu"), "transfer")
        .grid([blocks])
        .block([THREADS])
        .reads(Buf::<u8>::new(from))
        .writes(Buf::<u8>::new(to))
        .value(from.bytes as u32);
    Launch { role: Role::Transfer, ..launch }.into()
}

fn hull(a: Span, b: Span) -> Span {
    let start = a.start.min(b.start);
    Span { start, bytes: (a.start + a.bytes).max(b.start + b.bytes) - start, ..a }
}
