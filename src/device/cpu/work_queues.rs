//! A loop's items, split into one run of neighbours for each thread.
//!
//! A thread then reads memory in order, and in the next loop over the same data it finds its part
//! in its own cache. One that is through helps the others from the far end of theirs.

use std::slice::IterMut;
use std::sync::Mutex;

use crate::lock::lock;

/// Further threads share queues.
const QUEUES_MAX: usize = 16;

/// In cache lines of its own.
#[repr(align(128))]
struct WorkQueue<'a, T>(Mutex<IterMut<'a, Option<T>>>);

pub(super) struct WorkQueues<'a, T>(heapless::Vec<WorkQueue<'a, T>, QUEUES_MAX>);

impl<'a, T> WorkQueues<'a, T> {
    pub(super) fn split(mut items: &'a mut [Option<T>], threads: usize) -> Self {
        let mut queues = heapless::Vec::new();
        queues.extend((1..=threads.min(QUEUES_MAX).min(items.len())).rev().map(|left| {
            let run = items.split_off_mut(..items.len().div_ceil(left)).unwrap_or_default();
            WorkQueue(Mutex::new(run.iter_mut()))
        }));
        Self(queues)
    }

    pub(super) fn take(&self, worker: usize) -> Option<T> {
        let (before, rest) = self.0.split_at(worker.checked_rem(self.0.len())?);
        let own = lock(&rest[0].0).next();
        let others = || rest[1..].iter().chain(before).find_map(|queue| lock(&queue.0).next_back());
        own.or_else(others)?.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_takes_its_own_run_forwards_and_then_the_others_backwards() {
        let mut items: Vec<_> = (0..8).map(Some).collect();
        let queues = WorkQueues::split(&mut items, 3);
        assert_eq!(queues.take(0), Some(0));
        assert!(std::iter::from_fn(|| queues.take(1)).eq([3, 4, 5, 7, 6, 2, 1]));
    }
}
