//! Working in place: a stage's input and output become one buffer where nothing can tell.

use super::Stage;
use super::buffer::{Buffer, Life};
use super::placement::lifetimes;
use crate::memory::arena::Span;

/// Merges scratch buffers into the outputs that may overwrite them, and drops the copies that
/// this makes idle.
///
/// A chain merges forwards, link by link. If it ends in the buffer that it began from, as
/// `x = ifft(fft(x))` does, all of it runs in that buffer.
pub(super) fn share_bytes(buffers: &[Buffer], lanes: usize, stages: &mut Vec<Stage>) {
    let mut lives = lifetimes(buffers.len(), &*stages);
    let mut merged_into = Vec::from_iter(0..buffers.len());
    let mut latest_use: Vec<Option<usize>> = vec![None; buffers.len()];
    let is_whole = |span: Span| span.bytes as u64 == buffers[span.buffer].bytes;
    for (at, stage) in stages.iter().enumerate() {
        for &(input, output) in &stage.overwrites {
            let (from, to) = (root(&mut merged_into, input.buffer), output.buffer);
            let Some(live) = lives[from].clone() else { continue };
            let is_last_use = buffers[from].life == Life::Scratch && live.end == at + 1;
            let are_alike = is_whole(input) && is_whole(output) && input.bytes == output.bytes;
            // A GPU does not cache pinned memory, so only a result that is written once goes there.
            let is_as_fast = buffers[from].region == buffers[to].region
                || stage.copy.is_some() && latest_use[from] == Some(live.start);
            // Lanes take turns from their first use of what they share, so that is kept late.
            let holds_up_lanes = lanes > 1 && buffers[to].life == Life::Persistent;
            let is_free = latest_use[to].is_none_or(|latest| {
                let mut began = stages[live.start].overwrites.iter();
                latest < live.start
                    || latest == live.start
                        && began.any(|&(source, first)| {
                            is_whole(source)
                                && source.bytes == first.bytes
                                && root(&mut merged_into, source.buffer) == to
                                && root(&mut merged_into, first.buffer) == from
                        })
            });
            if from != to && is_last_use && are_alike && is_as_fast && is_free && !holds_up_lanes {
                merged_into[from] = to;
                // The output is taken from here on, so no other input of this stage joins it.
                (latest_use[to], latest_use[from]) = (Some(at), None);
                if let Some(longer) = &mut lives[to] {
                    longer.start = longer.start.min(live.start);
                }
            }
        }
        for claim in &stage.uses {
            latest_use[root(&mut merged_into, claim.span.buffer)] = Some(at);
        }
    }
    stages.retain_mut(|stage| {
        stage.rename(|buffer| root(&mut merged_into, buffer));
        !(stage.copy.is_some() && stage.overwrites.iter().any(|(input, output)| input == output))
    });
}

/// The buffer that `buffer` has become part of. Shortens the way there for next time.
fn root(merged_into: &mut [usize], mut buffer: usize) -> usize {
    while merged_into[buffer] != buffer {
        merged_into[buffer] = merged_into[merged_into[buffer]];
        buffer = merged_into[buffer];
    }
    buffer
}
