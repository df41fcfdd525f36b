//! A depth-first search for a layout under a capacity, with restarts and a limit on its steps.
//!
//! Any layout can be lowered until each buffer rests on the ground or on another buffer, so the
//! search builds from the ground up. In a valley of the skyline it picks a buffer, and either
//! places it there or rules that it rests on one that is not yet placed. Sections where the search
//! has failed before are tried first after a restart, which is what cracks the hard problems.

use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Range;

use super::request::{Request, height, peak_live_bytes};
use super::skyline::Skyline;

/// Dead ends allowed in the shortest run; the Luby sequence multiplies it.
const RUN_FAILURES: u64 = 100;

/// The search recurses once a buffer, so this bounds its stack.
const SEARCHED_MAX: usize = 2_000;

/// About a second of one core. Small problems get fewer: see [`improve`].
const MAX_STEPS: u64 = 800_000_000;

/// How many heights are tried after the capacity has been missed.
const BISECTIONS: u64 = 6;

/// Offsets under `capacity` if any are found, or else the lowest found, starting from `best`.
pub(super) fn improve(requests: &[Request], mut best: Vec<u64>, capacity: u64) -> Vec<u64> {
    if requests.len() > SEARCHED_MAX {
        return best;
    }
    let steps = MAX_STEPS.min(40_000 * (requests.len() as u64).pow(2));
    if let Some(offsets) = fit(requests, capacity, steps) {
        return offsets;
    }
    let mut untried = peak_live_bytes(requests).max(capacity + 1);
    for round in 0..BISECTIONS {
        let Some(gap) = (height(requests, &best) - 1).checked_sub(untried) else { break };
        // The lower bound itself is often within reach, and nothing can beat it.
        let goal = if round == 0 { untried } else { untried + gap / 2 };
        match fit(requests, goal, steps / (2 * BISECTIONS)) {
            Some(offsets) => best = offsets,
            None => untried = goal + 1,
        }
    }
    best
}

/// Offsets that keep every buffer under `capacity`, if `steps` suffice.
fn fit(requests: &[Request], capacity: u64, steps: u64) -> Option<Vec<u64>> {
    let skyline = Skyline::new(requests, capacity)?;
    let mut search = Backtracker {
        blame: vec![1; skyline.sections()],
        rank: vec![0; requests.len()],
        skyline,
        ground: capacity as f64 / 128.0,
        failures_left: 0,
        step_limit: steps,
        random: 0,
    };
    let whole = 0..search.skyline.sections();
    let found = search.skyline.parts(whole).into_iter().all(|part| search.restart_until_done(part));
    found.then(|| search.skyline.into_offsets())
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Packed,
    Impossible,
    GaveUp,
}

struct Backtracker {
    skyline: Skyline,
    /// How often each section has overflowed lately.
    blame: Vec<u64>,
    /// Among the buffers that fit a valley, the highest rank goes first.
    rank: Vec<u128>,
    /// Added to each floor in a score, so that the other factors count at offset 0 too.
    ground: f64,
    failures_left: u64,
    step_limit: u64,
    random: u64,
}

impl Backtracker {
    fn restart_until_done(&mut self, part: Range<usize>) -> bool {
        for run in 1.. {
            self.failures_left = RUN_FAILURES * luby(run);
            self.rerank(run);
            match self.pack(part.clone()) {
                Outcome::Packed => return true,
                Outcome::GaveUp if self.skyline.steps() < self.step_limit => {}
                _ => break,
            }
            self.blame.iter_mut().for_each(|blame| *blame -= *blame / 4);
        }
        false
    }

    /// Runs take turns at area, width and size, each scaled by a pseudo-random 1 to 1.5.
    fn rerank(&mut self, run: u64) {
        self.skyline.spend(self.rank.len() + self.blame.len());
        for index in 0..self.rank.len() {
            let noise = u128::from(256 + self.next_random() % 128);
            let buffer = self.skyline.buffer(index);
            let (bytes, width) = (u128::from(buffer.bytes), buffer.sections.len() as u128);
            self.rank[index] = noise
                * match run % 3 {
                    0 => bytes * width,
                    1 => width,
                    _ => bytes,
                };
        }
    }

    fn next_random(&mut self) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        self.random >> 33
    }

    /// Places every waiting buffer of `part`, or leaves the skyline as it was.
    fn pack(&mut self, part: Range<usize>) -> Outcome {
        let start = self.skyline.mark();
        let outcome = loop {
            if self.failures_left == 0 || self.skyline.steps() >= self.step_limit {
                break Outcome::GaveUp;
            }
            let buffer = self.choose(part.clone());
            let before = self.skyline.mark();
            let placed = self.skyline.place(buffer);
            if self.survives(placed) {
                match self.pack_parts(part.clone()) {
                    Outcome::Packed => return Outcome::Packed,
                    Outcome::GaveUp => break Outcome::GaveUp,
                    Outcome::Impossible => {}
                }
            }
            self.skyline.undo(before);
            let lifted = self.skyline.lift(buffer);
            if !self.survives(lifted) {
                break Outcome::Impossible;
            }
        };
        self.skyline.undo(start);
        outcome
    }

    /// Parts that no waiting buffer joins are independent: one's failure never reopens another.
    fn pack_parts(&mut self, sections: Range<usize>) -> Outcome {
        let mut parts = self.skyline.parts(sections);
        parts.sort_by_cached_key(|part| Reverse(self.blame[part.clone()].iter().max().copied()));
        let mut outcomes = parts.into_iter().map(|part| self.pack(part));
        outcomes.find(|&outcome| outcome != Outcome::Packed).unwrap_or(Outcome::Packed)
    }

    fn survives(&mut self, result: Result<(), usize>) -> bool {
        if let Err(section) = result {
            self.blame[section] += 16;
            self.failures_left = self.failures_left.saturating_sub(1);
        }
        result.is_ok()
    }

    /// The next buffer to decide on: in the low, often blamed section with the fewest choices.
    fn choose(&mut self, part: Range<usize>) -> usize {
        let skyline = &self.skyline;
        let mut best = (f64::INFINITY, 0, 0..0);
        let mut looked_at = part.len();
        for valley in skyline.valleys(part) {
            for section in valley.clone() {
                let may_stay_empty = skyline.slack(section) > 0;
                let choices = skyline.resting(section).count() + usize::from(may_stay_empty);
                let level = skyline.floor(section) as f64 + self.ground;
                let score = choices as f64 * level / self.blame[section] as f64;
                if score < best.0 {
                    best = (score, section, valley.clone());
                }
                looked_at += skyline.crowd(section);
            }
        }
        let (_, section, valley) = best;
        // A buffer that lies flush with a wall of the valley leaves no sliver beside it.
        let preference = |&index: &usize| {
            let Range { start, end } = skyline.buffer(index).sections;
            let walls = u128::from(start == valley.start) + u128::from(end == valley.end);
            self.rank[index] * (1 + 4 * walls)
        };
        let buffer = skyline.resting(section).max_by_key(preference);
        self.skyline.spend(looked_at);
        buffer.expect("a part has a valley, and a floor is the lowest offset of some buffer")
    }
}

/// 1, 1, 2, 1, 1, 2, 4, ... for `run` = 1, 2, ...
fn luby(mut run: u64) -> u64 {
    while !(run + 1).is_power_of_two() {
        run -= (1 << run.ilog2()) - 1;
    }
    run.div_ceil(2)
}
