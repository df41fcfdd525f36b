//! First fit, in a few orders. It is enough for most pipelines, whose lifetimes form a chain.

use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Range;

use super::request::{Request, height, peak_live_bytes};

/// Larger keys are placed first.
type Priority = fn(&Request) -> (u64, u64);

const PRIORITIES: [Priority; 3] = [
    |request| (request.bytes, request.live.end - request.live.start),
    |request| (request.live.end - request.live.start, request.bytes),
    |request| (u64::MAX - request.live.start, request.bytes),
];

/// The offsets of the lowest of the greedy layouts.
pub(super) fn place(requests: &[Request]) -> Vec<u64> {
    let peak = peak_live_bytes(requests);
    let mut best = first_fit(requests, PRIORITIES[0]);
    for &priority in &PRIORITIES[1..] {
        if height(requests, &best) <= peak {
            break;
        }
        let offsets = first_fit(requests, priority);
        if height(requests, &offsets) < height(requests, &best) {
            best = offsets;
        }
    }
    best
}

struct Placed {
    live: Range<u64>,
    bytes: Range<u64>,
}

fn first_fit(requests: &[Request], priority: Priority) -> Vec<u64> {
    let mut order: Vec<usize> = (0..requests.len()).filter(|&i| requests[i].occupies()).collect();
    order.sort_by_key(|&i| Reverse(priority(&requests[i])));
    let mut offsets = vec![0; requests.len()];
    let mut by_offset: Vec<Placed> = Vec::with_capacity(order.len());
    for index in order {
        let request = &requests[index];
        let offset = lowest_gap(request, &by_offset);
        offsets[index] = offset;
        let at = by_offset.partition_point(|placed| placed.bytes.start <= offset);
        let bytes = offset..offset + request.bytes;
        by_offset.insert(at, Placed { live: request.live.clone(), bytes });
    }
    offsets
}

fn lowest_gap(request: &Request, by_offset: &[Placed]) -> u64 {
    let Range { start, end } = request.live;
    let mut offset = 0;
    for other in by_offset.iter().filter(|other| other.live.start < end && start < other.live.end) {
        if offset + request.bytes <= other.bytes.start {
            break;
        }
        if other.bytes.end > offset {
            offset = other.bytes.end.next_multiple_of(request.align);
        }
    }
    offset
}
