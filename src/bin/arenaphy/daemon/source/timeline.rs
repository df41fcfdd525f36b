//! Places a radio's reads in the stream by their timestamps, none of which is trusted alone.
//!
//! A read whose stamp agrees with the samples before it is placed at once. Any other waits for the
//! next one or two, which tell a gap from a stray stamp: after a gap, they are all as late as it is.

use std::time::Duration;

/// The reads that may be waiting for their place.
pub(super) const READS_MAX: usize = 3;
/// A jump that passes the time since the last read by more than this is a clock that was set.
const JUMP_SLACK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub samples: u64,
    pub time_ns: Option<i64>,
    /// Whether the driver reported an overflow since the read before.
    pub follows_overflow: bool,
    /// The host's time since the read before.
    pub interval: Duration,
}

/// Where the oldest waiting read belongs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Place {
    pub index: u64,
    pub has_stray_stamp: bool,
}

/// A sample whose time is known.
#[derive(Clone, Copy)]
struct Anchor {
    time_ns: i64,
    index: u64,
    /// Whether anything but its own stamp speaks for it.
    is_confirmed: bool,
}

pub(super) struct Timeline {
    rate: f64,
    /// The index that follows the last read that was placed.
    next: u64,
    /// The latest, since measuring from the first would let a rounded rate add up to a gap.
    anchor: Option<Anchor>,
    /// When the stream was told to start.
    start_ns: Option<i64>,
    waiting: heapless::Vec<Read, READS_MAX>,
}

impl Timeline {
    pub fn new(rate: f64, start_ns: Option<i64>) -> Self {
        Self { rate, next: 0, anchor: None, start_ns, waiting: heapless::Vec::new() }
    }

    /// Makes the start time that of sample 0, even if the first read comes later.
    pub fn count_from_start(&mut self) {
        self.anchor = self.start_ns.map(|time_ns| Anchor { time_ns, index: 0, is_confirmed: true });
    }

    /// Adds a read. Call [`Self::pop`] until it gives `None` before the next.
    pub fn push(&mut self, read: Read) {
        self.waiting.push(read).expect("a full queue always places its first read");
    }

    /// Places the oldest read, if enough is known. With `is_last`, no more reads are waited for.
    pub fn pop(&mut self, is_last: bool) -> Option<(Read, Place)> {
        let read = *self.waiting.first()?;
        let (gap, is_believed) = match (self.anchor, self.lateness(0)) {
            (_, Some(late)) => self.judge(late, is_last || self.waiting.is_full())?,
            _ if read.follows_overflow && self.next > 0 => (self.guess_gap(&read), true),
            _ => (0, true),
        };
        let index = self.next + gap;
        if let Some(time_ns) = read.time_ns.filter(|_| is_believed) {
            let is_on_time = |start_ns| self.samples_between(start_ns, time_ns).abs() <= 1;
            let is_confirmed = self.anchor.is_some() || self.start_ns.is_some_and(is_on_time);
            self.anchor = Some(Anchor { time_ns, index, is_confirmed });
        }
        self.next = index + read.samples;
        self.waiting.remove(0);
        Some((read, Place { index, has_stray_stamp: !is_believed }))
    }

    /// The gap before the oldest read, whose stamp is `late`, and whether that stamp is right.
    fn judge(&self, late: i128, must_decide: bool) -> Option<(u64, bool)> {
        let read = &self.waiting[0];
        let agree = |a: i128, b: i128| a.abs_diff(b) <= 1;
        let as_gap = |late: i128| {
            let longest = (read.interval + JUMP_SLACK).as_secs_f64() * self.rate;
            (0..=longest as i128).contains(&late).then_some(late as u64)
        };
        if agree(late, 0) {
            return Some((u64::from(read.follows_overflow && late == 1), true));
        }
        let later = || (1..self.waiting.len()).filter_map(|place| self.lateness(place));
        let trusts_anchor = self.anchor.is_some_and(|anchor| anchor.is_confirmed);
        let may_follow_gap = trusts_anchor || read.follows_overflow;
        // What is left when the stamps say nothing of use: no gap, unless the driver reported one.
        let unstamped_gap = if read.follows_overflow { self.guess_gap(read) } else { 0 };
        if later().any(|other| agree(other, late)) {
            let gap = as_gap(late).filter(|_| may_follow_gap);
            return Some((gap.unwrap_or(unstamped_gap), true));
        }
        if later().any(|other| agree(other, 0)) {
            return Some((0, false));
        }
        if !must_decide {
            return None;
        }
        // The reads that no further overflow parts from this one know its gap as well as it does.
        let is_adjacent = self.waiting.get(1).is_some_and(|next| !next.follows_overflow);
        let next_gap = self.lateness(1).filter(|_| is_adjacent).and_then(as_gap);
        let are_next_agreed =
            self.lateness(1).zip(self.lateness(2)).is_some_and(|(a, b)| agree(a, b));
        let own_gap = as_gap(late).filter(|_| {
            // Time runs forwards, so no sound stamp after a true gap is less late than it.
            let has_support = later().any(|other| other > late);
            let is_contradicted = later().next_back().is_some_and(|last| (0..late).contains(&last));
            may_follow_gap
                && !is_contradicted
                && (read.follows_overflow || has_support && is_adjacent)
        });
        Some(match (own_gap, next_gap.filter(|_| read.follows_overflow)) {
            (_, Some(gap)) if are_next_agreed => (gap, false),
            (Some(gap), _) => (gap, true),
            (None, Some(gap)) => (gap, false),
            (None, None) if later().any(|other| as_gap(other).is_some()) => (0, false),
            (None, None) => (unstamped_gap, false),
        })
    }

    /// By how many samples a waiting read's stamp is later than it would be with no gap.
    fn lateness(&self, place: usize) -> Option<i128> {
        let (anchor, time_ns) = (self.anchor?, self.waiting.get(place)?.time_ns?);
        let before: u64 = self.waiting[..place].iter().map(|read| read.samples).sum();
        let expected = self.next + before - anchor.index;
        Some(self.samples_between(anchor.time_ns, time_ns) - i128::from(expected))
    }

    fn samples_between(&self, from_ns: i64, to_ns: i64) -> i128 {
        // In integers, so that stamps which are all years off still agree to the sample.
        const SCALE: i128 = 1_000_000_000 * 1_000_000;
        let microhertz = i128::from((self.rate * 1e6).round() as i64);
        ((i128::from(to_ns) - i128::from(from_ns)) * microhertz + SCALE / 2).div_euclid(SCALE)
    }

    /// Without a stamp, only the host's clock can say how much an overflow took.
    fn guess_gap(&self, read: &Read) -> u64 {
        (read.interval.as_secs_f64() * self.rate) as u64 + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: f64 = 30.72e6;
    const EPOCH_NS: i64 = 1_700_000_000_000_000_000;
    const READS: usize = 10;
    const STRAYS_NS: [i64; 8] = [
        5_000_000_000_000_000_000,
        -EPOCH_NS,
        1_000_000_000,
        -1_000_000_000,
        40_000,
        -40_000,
        900,
        -900,
    ];

    /// Reads of 1,000 samples with these gaps before them, and the true index of each.
    fn reads(gaps: &[(usize, u64)], reports_overflows: bool) -> (Vec<Read>, Vec<u64>) {
        let mut next = 0;
        let read = |place| {
            let gap = gaps.iter().find(|gap| gap.0 == place).map_or(0, |gap| gap.1);
            let index = next + gap;
            next = index + 1000;
            let time_ns = Some(EPOCH_NS + (index as f64 * 1e9 / RATE).round() as i64);
            let follows_overflow = reports_overflows && gap > 0;
            (Read { samples: 1000, time_ns, follows_overflow, interval: Duration::ZERO }, index)
        };
        (0..READS).map(read).unzip()
    }

    fn shift(reads: &mut [Read], by_ns: i64) {
        reads.iter_mut().for_each(|read| read.time_ns = read.time_ns.map(|time| time + by_ns));
    }

    fn place(reads: &[Read], mut timeline: Timeline) -> Vec<u64> {
        let mut indexes = vec![];
        for (count, read) in (1..).zip(reads) {
            timeline.push(*read);
            let placed = std::iter::from_fn(|| timeline.pop(count == reads.len()));
            indexes.extend(placed.map(|(_, place)| place.index));
        }
        indexes
    }

    #[test]
    fn one_stray_stamp_moves_no_read_wherever_it_lies_beside_an_overflow() {
        let overflows: [&[_]; 4] = [&[], &[(4, 333)], &[(4, 5_000_000)], &[(5, 2)]];
        for (gaps, by_ns) in overflows.into_iter().flat_map(|it| STRAYS_NS.map(|ns| (it, ns))) {
            for stray in 0..READS {
                let (mut reads, want) = reads(gaps, true);
                shift(&mut reads[stray..=stray], by_ns);
                let got = place(&reads, Timeline::new(RATE, None));
                assert_eq!(got, want, "{gaps:?}, and read {stray} is {by_ns} ns off");
            }
        }
    }

    #[test]
    fn gaps_have_their_true_length_whether_the_driver_reports_them_or_not() {
        for gaps in [&[(1, 7)][..], &[(3, 2040), (4, 17)], &[(2, 5), (3, 900), (4, 2), (5, 70_000)]]
        {
            for reports_overflows in [true, false] {
                let (reads, want) = reads(gaps, reports_overflows);
                assert_eq!(place(&reads, Timeline::new(RATE, Some(EPOCH_NS))), want, "{gaps:?}");
            }
        }
    }

    #[test]
    fn a_clock_that_is_set_loses_no_sample_and_goes_on_measuring_gaps() {
        for by_ns in [-EPOCH_NS, -1_000_000, 3_600_000_000_000] {
            let (mut reads, want) = reads(&[(7, 123)], true);
            shift(&mut reads[3..], by_ns);
            assert_eq!(place(&reads, Timeline::new(RATE, None)), want, "{by_ns}");
        }
    }

    #[test]
    fn stamps_that_stand_still_leave_the_samples_in_a_row() {
        let (mut reads, want) = reads(&[], true);
        reads.iter_mut().for_each(|read| read.time_ns = Some(0));
        assert_eq!(place(&reads, Timeline::new(RATE, None)), want);
    }

    #[test]
    fn a_start_on_a_pulse_is_sample_0_even_if_the_first_read_is_late() {
        let (reads, want) = reads(&[(0, 48)], false);
        let mut timeline = Timeline::new(RATE, Some(EPOCH_NS));
        timeline.count_from_start();
        assert_eq!(place(&reads, timeline), want);
    }
}
