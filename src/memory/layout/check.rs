//! The judge of every layout. It shares no code with the planner, and is plain on purpose.

use core::ops::Range;

use super::{Layout, LayoutError, Request};

/// Verifies that each buffer is aligned, inside the arena, and clear of all that are live with it.
pub fn check(requests: &[Request], layout: &Layout) -> Result<(), LayoutError> {
    if requests.len() != layout.offsets.len() {
        return Err(LayoutError::WrongCount);
    }
    for (index, (request, &offset)) in requests.iter().zip(&layout.offsets).enumerate() {
        if offset.checked_rem(request.align) != Some(0) {
            return Err(LayoutError::Misaligned(index));
        }
        let end = offset.checked_add(request.bytes).filter(|&end| end <= layout.bytes);
        let bytes = offset..end.ok_or(LayoutError::Outside(index))?;
        let clash = requests[..index].iter().zip(&layout.offsets).position(|(other, &at)| {
            meet(&request.live, &other.live) && meet(&bytes, &(at..at + other.bytes))
        });
        if let Some(other) = clash {
            return Err(LayoutError::Overlap(other, index));
        }
    }
    Ok(())
}

fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
