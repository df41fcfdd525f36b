//! A fixed set of threads that share out a loop without allocating.

use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::work_queues::WorkQueues;
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::target::WORKER_STACK_BYTES;

/// Long enough to bridge the gap between two stages, and the copy of a wide slot's samples, as
/// waking a thread takes tens of microseconds.
const SPIN: Duration = Duration::from_micros(300);
/// A loop of up to this many items is split into runs. Threads take a longer one's in turn.
const SPLIT_MAX: usize = 256;

/// What each thread does, given its number. The caller's is 0.
type Job<'a> = dyn Fn(usize) + Sync + 'a;

#[derive(Default)]
struct JobSlot {
    job: Option<&'static Job<'static>>,
    sleepers: usize,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    slot: Mutex<JobSlot>,
    wake: Condvar,
    /// Counts the jobs posted, so that a spinning worker needs no lock to see one.
    posted: AtomicU64,
    working: AtomicUsize,
    panicked: AtomicBool,
}

/// The calling thread and `threads - 1` workers.
pub(crate) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Set during a job: a loop inside a loop runs on its own thread alone.
    busy: AtomicBool,
}

// A job's panic is passed on only once every worker is idle, so the pool is still whole.
impl UnwindSafe for Pool {}
impl RefUnwindSafe for Pool {}

impl Pool {
    pub(crate) fn new(threads: usize) -> Result<Self> {
        Self::with_stacks(threads, WORKER_STACK_BYTES)
    }

    pub(crate) fn with_stacks(threads: usize, stack_bytes: usize) -> Result<Self> {
        let mut pool = Self { shared: Arc::default(), workers: Vec::new(), busy: false.into() };
        for index in 1..threads {
            // A thread allocates as it starts, which must be over before the pool is ready.
            let started = Arc::new(Barrier::new(2));
            let (shared, announce) = (pool.shared.clone(), started.clone());
            let worker = std::thread::Builder::new()
                .name(format!("arenaphy-{index}"))
                .stack_size(stack_bytes)
                .spawn(move || {
                    announce.wait();
                    shared.serve(index);
                })
                .map_err(|error| {
                    Error::Device(format!("cannot start thread {index} ({error}): use fewer"))
                })?;
            started.wait();
            pool.workers.push(worker);
        }
        Ok(pool)
    }

    /// Calls `body` once for each item. Each thread that joins in first takes one of `states`.
    pub(crate) fn for_each_with<S, T: Send>(
        &self,
        states: impl Iterator<Item = S> + Send,
        items: impl Iterator<Item = T> + Send,
        body: impl Fn(&mut S, T) + Sync,
    ) {
        let most = items.size_hint().1.unwrap_or(usize::MAX);
        let alone = most <= 1 || self.workers.is_empty() || self.busy.load(Ordering::Relaxed);
        let (mut items, mut listed) = (items.fuse(), heapless::Vec::<_, SPLIT_MAX>::new());
        if !alone && most <= SPLIT_MAX {
            listed.extend(items.by_ref().map(Some));
        }
        let queues = WorkQueues::split(&mut listed, self.workers.len() + 1);
        let (states, items) = (Mutex::new(states), Mutex::new(items));
        let next = |worker| queues.take(worker).or_else(|| lock(&items).next());
        let job = |worker| {
            let Some(mut state) = lock(&states).next() else { return };
            while let Some(item) = next(worker) {
                body(&mut state, item);
            }
        };
        self.share(&job, alone);
        assert!(next(0).is_none(), "a loop with items needs at least one state");
    }

    fn share(&self, job: &Job<'_>, alone: bool) {
        if alone || self.busy.swap(true, Ordering::Acquire) {
            return job(0);
        }
        let shared = &*self.shared;
        // SAFETY: below, even after a panic, the job is withdrawn and every worker that took it
        // is waited for, so none holds the reference once this function returns.
        let posted: &'static Job<'static> = unsafe { std::mem::transmute(job) };
        let mut slot = lock(&shared.slot);
        slot.job = Some(posted);
        shared.posted.fetch_add(1, Ordering::Release);
        let sleepers = slot.sleepers;
        drop(slot);
        if sleepers > 0 {
            shared.wake.notify_all();
        }

        let outcome = catch_unwind(AssertUnwindSafe(|| job(0)));
        lock(&shared.slot).job = None;
        let finished = || shared.working.load(Ordering::Acquire) == 0;
        while !spin_until(finished) {
            std::thread::yield_now();
        }
        self.busy.store(false, Ordering::Release);
        let worker_panicked = shared.panicked.swap(false, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        assert!(!worker_panicked, "a worker panicked");
    }
}

impl Shared {
    fn serve(&self, worker: usize) {
        let mut seen = 0;
        loop {
            spin_until(|| self.posted.load(Ordering::Acquire) != seen);
            let mut slot = lock(&self.slot);
            while self.posted.load(Ordering::Acquire) == seen && !slot.closed {
                slot.sleepers += 1;
                slot = self.wake.wait(slot).unwrap_or_else(PoisonError::into_inner);
                slot.sleepers -= 1;
            }
            if slot.closed {
                return;
            }
            seen = self.posted.load(Ordering::Acquire);
            let Some(job) = slot.job else { continue };
            self.working.fetch_add(1, Ordering::Relaxed);
            drop(slot);
            if catch_unwind(AssertUnwindSafe(|| job(worker))).is_err() {
                self.panicked.store(true, Ordering::Relaxed);
            }
            self.working.fetch_sub(1, Ordering::Release);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        lock(&self.shared.slot).closed = true;
        self.shared.wake.notify_all();
        for worker in self.workers.drain(..) {
            let _ = worker.join();
        }
    }
}

/// Whether `done` came true within [`SPIN`].
fn spin_until(done: impl Fn() -> bool) -> bool {
    if done() {
        return true;
    }
    let start = Instant::now();
    while start.elapsed() < SPIN {
        for _ in 0..16 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::iter::repeat;

    use super::*;

    #[test]
    fn every_item_is_visited_once_in_every_round() {
        let pool = Pool::new(4).unwrap();
        for (items, states) in [(3, 4), (37, 4), (37, 1), (SPLIT_MAX, 2), (SPLIT_MAX + 1, 4)] {
            let mut counts = vec![0; items];
            for _ in 0..200 {
                pool.for_each_with(0..states, counts.iter_mut(), |_, count| *count += 1);
            }
            assert_eq!(counts, vec![200; items]);
        }
    }

    #[test]
    fn workers_join_in_with_their_own_state() {
        let pool = Pool::new(3).unwrap();
        let (mut states, meeting) = ([0; 3], Barrier::new(3));
        pool.for_each_with(states.iter_mut(), 0..3, |state, _| {
            meeting.wait();
            **state += 1;
        });
        assert_eq!(states, [1; 3]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(3).unwrap();
        let failing = || pool.for_each_with(repeat(()), 0..64, |(), item| assert_ne!(item, 40));
        assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        let mut done = [false; 8];
        pool.for_each_with(repeat(()), done.iter_mut(), |(), done| *done = true);
        assert_eq!(done, [true; 8]);
    }
}
