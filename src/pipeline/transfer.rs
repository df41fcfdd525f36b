//! The copies between device buffers and pinned memory: for the caller, and for stages on the host.

use super::branches::neighbourhoods;
use super::buffer::{Buffer, Life, Roles};
use super::command::{Role, Use};
use super::placement::lifetimes;
use super::{AddedCopy, Buf, Command, Launch, Stage, kernel_source};
use crate::memory::Region;
use crate::memory::arena::Span;
use crate::target::Target;

/// As in `kernels/common/transfer.cu`.
const THREADS: usize = 256;
const WORD_BYTES: usize = 16;
const BLOCK_BYTES: usize = THREADS * 4 * WORD_BYTES;

/// Adds them to a GPU's program.
pub(super) fn add_transfers(
    target: &Target,
    owner: u32,
    buffers: &mut Vec<Buffer>,
    stages: &mut Vec<Stage>,
) {
    stage_ports(target, buffers, stages);
    let lifetimes = lifetimes(buffers.len(), &*stages);
    for (at, mut stage) in std::mem::take(stages).into_iter().enumerate() {
        if stage.cpu.is_none() {
            stages.push(stage);
            continue;
        }
        stage.cuda.push(Command::Host);
        let mut uploads = Vec::new();
        for (device, written) in device_claims(buffers, &stage) {
            let original = buffers[device.buffer];
            let pinned = Span { owner, buffer: buffers.len(), start: 0, bytes: device.bytes };
            buffers.push(Buffer {
                bytes: device.bytes as u64,
                region: Region::Pinned,
                life: Life::Scratch,
                staging: None,
                roles: Roles::default(),
                ..original
            });
            for claim in stage.uses.iter_mut().filter(|claim| claim.span.buffer == device.buffer) {
                let start = claim.span.start - device.start;
                claim.span = Span { start, bytes: claim.span.bytes, ..pinned };
                claim.skipped_bytes = device.start;
            }
            let shown = |name, from, to, way| {
                let reason = format!("{way} the host for `{}`", stage.cost.name);
                let copy = AddedCopy { tensor: original.name, bytes: device.bytes as u64, reason };
                Stage { copy: Some(copy), ..transfer(target, name, from, to) }
            };
            let is_born = lifetimes[device.buffer].as_ref().is_some_and(|live| live.start == at);
            if !(is_born && original.life == Life::Scratch) {
                stages.push(shown("download", device, pinned, "to"));
            }
            uploads.extend(written.then(|| shown("upload", pinned, device, "from")));
        }
        stages.push(stage);
        stages.append(&mut uploads);
    }
}

/// What a stage uses of each device buffer, and whether it writes there.
fn device_claims(buffers: &[Buffer], stage: &Stage) -> Vec<(Span, bool)> {
    let mut claims: Vec<(Span, bool)> = Vec::new();
    for &Use { span, writes, .. } in &stage.uses {
        match buffers[span.buffer].region {
            Region::Device => {}
            Region::Pinned => continue,
            Region::Host => panic!("`{}` would race with the calling thread", stage.cost.name),
        }
        match claims.iter_mut().find(|(known, _)| known.buffer == span.buffer) {
            Some(known) => *known = (hull(known.0, span), known.1 || writes),
            // The copy must be aligned as the original is.
            None => claims.push((hull(span, start_of_word(span)), writes)),
        }
    }
    claims
}

fn start_of_word(span: Span) -> Span {
    Span { start: span.start / WORD_BYTES * WORD_BYTES, bytes: 0, ..span }
}

/// Uploads what the program uses of each input, and downloads what it writes of each output.
fn stage_ports(target: &Target, buffers: &[Buffer], stages: &mut Vec<Stage>) {
    for (index, buffer) in buffers.iter().enumerate() {
        let Some(staging) = buffer.staging else { continue };
        let is_port = |claim: &&Use| claim.span.buffer == index;
        let claims = || stages.iter().flat_map(|stage| &stage.uses).filter(is_port);
        let Some(used) = claims().map(|claim| claim.span).reduce(hull) else { continue };
        let written = claims().filter(|claim| claim.writes).map(|claim| claim.span).reduce(hull);
        let pinned = |span| Span { buffer: staging.pinned, ..span };
        let first = stages.iter().position(|stage| stage.uses.iter().any(|it| is_port(&it)));
        if let Some(first) = first.filter(|_| staging.uploads) {
            // Among stages that run side by side, it would make the later ones wait for the earlier.
            let first = neighbourhoods(&Vec::from_iter(&*stages))[first].start;
            stages.insert(first, transfer(target, "upload", pinned(used), used));
        }
        if let Some(written) = written.filter(|_| staging.downloads) {
            stages.push(transfer(target, "download", written, pinned(written)));
        }
    }
}

fn transfer(target: &Target, name: &'static str, from: Span, to: Span) -> Stage {
    let copy = copy_across(target, from, to);
    Stage { uses: copy.uses(), ..Stage::new(name).cost(0, from.bytes).cuda(copy) }
}

/// A kernel starts sooner than the copy engine, but holds multiprocessors while it waits for the bus.
/// So it takes only what leaves most of a card to the other lanes.
fn copy_across(target: &Target, from: Span, to: Span) -> Command {
    const MULTIPROCESSORS_MIN: usize = 32;
    let blocks = from.bytes.div_ceil(BLOCK_BYTES);
    let has_room = target.gpu.is_some_and(|gpu| {
        !gpu.integrated && gpu.multiprocessors >= blocks.max(MULTIPROCESSORS_MIN)
    });
    if !has_room || !(from.start | to.start).is_multiple_of(WORD_BYTES) {
        return Command::Copy { from, to };
    }
    Command::copy_by_kernel(Buf::<u8>::new(from), Buf::new(to))
}

impl Command {
    /// A copy that reads and writes each byte once, in whole lines. Both must be aligned to 16 bytes.
    pub(crate) fn copy_by_kernel<T>(from: Buf<T>, to: Buf<T>) -> Self {
        let (from, to) = (from.span(), to.span());
        assert!(from.bytes == to.bytes && (from.start | to.start).is_multiple_of(WORD_BYTES));
        let launch = Launch::new(kernel_source!("common/transfer.cu"), "transfer")
            .grid([from.bytes.div_ceil(BLOCK_BYTES)])
            .block([THREADS])
            .reads(Buf::<u32>::new(from))
            .writes(Buf::<u32>::new(to))
            .value(from.bytes as u32);
        Launch { role: Role::Transfer, ..launch }.into()
    }
}

fn hull(a: Span, b: Span) -> Span {
    let start = a.start.min(b.start);
    Span { start, bytes: (a.start + a.bytes).max(b.start + b.bytes) - start, ..a }
}
