//! A loop's items, dealt out as one run of neighbours for each thread.
//!
//! A thread then reads memory in order, and in the next loop over the same data it finds its part
//! in its own cache. One that is through helps the others from the far end of theirs.

use std::slice::IterMut;
use std::sync::Mutex;

use crate::lock::lock;

/// Further threads share hands.
const HANDS_MAX: usize = 16;

/// In cache lines of its own.
#[repr(align(128))]
struct Hand<'a, T>(Mutex<IterMut<'a, Option<T>>>);

pub(super) struct Hands<'a, T>(heapless::Vec<Hand<'a, T>, HANDS_MAX>);

impl<'a, T> Hands<'a, T> {
    pub(super) fn deal(mut items: &'a mut [Option<T>], threads: usize) -> Self {
        let mut hands = heapless::Vec::new();
        hands.extend((1..=threads.min(HANDS_MAX).min(items.len())).rev().map(|left| {
            let run = items.split_off_mut(..items.len().div_ceil(left)).unwrap_or_default();
            Hand(Mutex::new(run.iter_mut()))
        }));
        Self(hands)
    }

    pub(super) fn take(&self, seat: usize) -> Option<T> {
        let (before, rest) = self.0.split_at(seat.checked_rem(self.0.len())?);
        let own = lock(&rest[0].0).next();
        let others = || rest[1..].iter().chain(before).find_map(|hand| lock(&hand.0).next_back());
        own.or_else(others)?.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_takes_its_own_run_forwards_and_then_the_others_backwards() {
        let mut items: Vec<_> = (0..8).map(Some).collect();
        let hands = Hands::deal(&mut items, 3);
        assert_eq!(hands.take(0), Some(0));
        assert!(std::iter::from_fn(|| hands.take(1)).eq([3, 4, 5, 7, 6, 2, 1]));
    }
}
