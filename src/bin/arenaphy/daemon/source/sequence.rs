//! Puts numbered datagrams back in order. A sender counts them from 0 or, as GNU Radio does, from 1.

use arenaphy::resident;

use crate::daemon::ring::Feed;

/// A number this close to the expected one is believed at once. One farther off may be garbage,
/// and counts only when a neighbour follows it.
const NEAR: u64 = 1024;
/// The largest index of a byte: years of any radio, and far from overflow.
const POSITION_MAX: u64 = 1 << 62;

pub(super) struct Sequencer {
    block_bytes: usize,
    /// The number of a stream's first block, if the config gives it.
    stated_first: Option<u64>,
    /// The same for this stream. Where it is not stated, it is 1 until a 0 comes.
    first: u64,
    /// The number that is delivered next.
    next: u64,
    /// Whether each place of `blocks` is taken. Number `n` waits in place `n % held.len()`.
    held: Vec<bool>,
    blocks: Vec<u8>,
    /// One past the highest number that has been accepted.
    end: u64,
    stray_number: Option<u64>,
    stray: Vec<u8>,
    restart_expected: bool,
}

impl Sequencer {
    pub fn bytes(block_bytes: usize, reorder: usize) -> usize {
        (reorder + 2) * (block_bytes + 1)
    }

    pub fn new(block_bytes: usize, reorder: usize, stated_first: Option<u64>) -> Self {
        let lowest = stated_first.unwrap_or(0);
        Self {
            block_bytes,
            stated_first,
            first: stated_first.unwrap_or(1),
            next: lowest,
            held: vec![false; reorder + 1],
            blocks: resident::zeros((reorder + 1) * block_bytes),
            end: lowest,
            stray_number: None,
            stray: resident::zeros(block_bytes),
            restart_expected: false,
        }
    }

    pub fn accept(&mut self, number: u64, block: &[u8], feed: &mut Feed) {
        if !(self.lowest()..POSITION_MAX / self.block_bytes as u64).contains(&number) {
            feed.stats.packets_malformed.add(1);
        } else if number.abs_diff(self.next) < NEAR
            && (number >= self.next || !self.restart_expected)
        {
            self.place(number, block, feed);
        } else if let Some(stray) =
            self.stray_number.filter(|stray| (1..NEAR).contains(&stray.abs_diff(number)))
        {
            self.jump(number.min(stray), feed);
            let held = std::mem::take(&mut self.stray);
            self.place(stray, &held, feed);
            self.stray = held;
            self.place(number, block, feed);
        } else {
            if self.stray_number.replace(number).is_some() {
                feed.stats.packets_malformed.add(1);
            }
            self.stray.copy_from_slice(block);
        }
    }

    /// Gives up on the missing datagrams that others are waiting for.
    pub fn flush(&mut self, feed: &mut Feed) {
        while self.next < self.end {
            self.release(feed);
        }
    }

    /// Until the stream goes on, old numbers are taken for the start of a new one.
    pub fn expect_restart(&mut self) {
        self.restart_expected = true;
    }

    pub fn end_stream(&mut self, feed: &mut Feed) {
        self.flush(feed);
        feed.end_stream();
        (self.next, self.end) = (self.lowest(), self.lowest());
        self.first = self.stated_first.unwrap_or(1);
    }

    fn lowest(&self) -> u64 {
        self.stated_first.unwrap_or(0)
    }

    fn jump(&mut self, number: u64, feed: &mut Feed) {
        self.flush(feed);
        self.stray_number = None;
        if number < self.next {
            self.end_stream(feed);
            // The new stream's first datagrams may still be on their way.
            if number < NEAR {
                return;
            }
        } else if feed.position() > 0 {
            feed.stats.packets_lost.add(number - self.next);
        }
        (self.next, self.end) = (number, number);
    }

    fn place(&mut self, number: u64, block: &[u8], feed: &mut Feed) {
        self.restart_expected = false;
        let window = self.held.len() as u64;
        while number >= self.next + window {
            self.release(feed);
        }
        let place = (number % window) as usize;
        if number < self.next || self.held[place] {
            return feed.stats.packets_repeated.add(1);
        }
        feed.stats.packets_reordered.add((number < self.end).into());
        self.end = self.end.max(number + 1);
        if number == self.next {
            self.first = self.first.min(number);
            feed.seek((number - self.first) * self.block_bytes as u64);
            feed.write(block);
            self.next += 1;
        } else {
            self.blocks[place * self.block_bytes..][..self.block_bytes].copy_from_slice(block);
            self.held[place] = true;
        }
        while self.held[(self.next % window) as usize] {
            self.release(feed);
        }
    }

    /// Delivers the next number, or counts it as lost.
    fn release(&mut self, feed: &mut Feed) {
        let place = (self.next % self.held.len() as u64) as usize;
        if std::mem::take(&mut self.held[place]) {
            feed.seek((self.next - self.first) * self.block_bytes as u64);
            feed.write(&self.blocks[place * self.block_bytes..][..self.block_bytes]);
        } else if feed.position() > 0 {
            feed.stats.packets_lost.add(1);
        }
        self.next += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::daemon::ring::sample_ring;
    use crate::daemon::ring::tests::contents;
    use arenaphy::config::serve::Overload;

    /// Sends blocks that hold their own number, and returns the numbers that come out.
    fn deliver(numbers: &[u64], pause_before: usize) -> (Vec<Option<u64>>, Feed) {
        let (mut feed, mut drain) = sample_ring(4096, 8, Overload::Drop, &Arc::default());
        let mut sequencer = Sequencer::new(8, 16, Some(1));
        for (index, &number) in numbers.iter().enumerate() {
            if index == pause_before {
                sequencer.expect_restart();
            }
            sequencer.accept(number, &number.wrapping_sub(1).to_le_bytes(), &mut feed);
        }
        sequencer.flush(&mut feed);
        let number = |(index, bytes): (u64, Vec<u8>)| {
            assert_eq!(bytes, index.to_le_bytes());
            index + 1
        };
        (contents(&mut drain).into_iter().map(|sample| sample.map(number)).collect(), feed)
    }

    #[test]
    fn loss_repeats_reordering_and_garbage_are_sorted_out_and_counted() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let kept: Vec<u64> = (1..=400).filter(|n| n % 399 == 1 || rng.u8(..10) > 0).collect();
            let (mut sent, mut repeats) = (vec![], 0);
            for group in kept.chunk_by(|a, b| a / 12 == b / 12) {
                let mut group = group.to_vec();
                if rng.bool() {
                    group.push(group[0]);
                    repeats += 1;
                }
                group.extend([rng.u64(1 << 32..1 << 50), u64::MAX, 0]);
                rng.shuffle(&mut group);
                sent.extend(group);
            }
            let (got, feed) = deliver(&sent, usize::MAX);
            assert!(kept.iter().map(|&number| Some(number)).eq(got), "seed {seed}");
            assert_eq!(feed.stats.packets_lost.get(), 400 - kept.len() as u64);
            assert_eq!(feed.stats.packets_repeated.get(), repeats);
            assert!(
                feed.stats.packets_reordered.get() > 0 && feed.stats.packets_malformed.get() > 60
            );
        }
    }

    #[test]
    fn each_stream_counts_from_0_if_that_number_comes_and_otherwise_from_1() {
        let (mut feed, mut drain) = sample_ring(4096, 2, Overload::Drop, &Arc::default());
        let mut sequencer = Sequencer::new(2, 16, None);
        let streams = [(0, [0, 1, 2]), (1, [1, 2, 3]), (0, [2, 1, 0]), (1, [2, 1, 3])];
        for is_announced in [true, false] {
            for (first, numbers) in streams {
                for number in numbers {
                    sequencer.accept(number.into(), &[number - first; 2], &mut feed);
                }
                sequencer.flush(&mut feed);
                let got: Vec<_> = contents(&mut drain).into_iter().flatten().collect();
                assert_eq!(got, [0, 1, 2].map(|index: u8| (index.into(), vec![index; 2])));
                (10..20).for_each(|number| sequencer.accept(number, &[0; 2], &mut feed));
                sequencer.flush(&mut feed);
                contents(&mut drain);
                match is_announced {
                    true => sequencer.end_stream(&mut feed),
                    false => sequencer.expect_restart(),
                }
            }
        }
    }

    #[test]
    fn a_long_loss_and_a_restarted_sender_are_followed() {
        let (got, feed) = deliver(&[5000, 5001, 9001, 9000, 1, 2, 3, 1, 2], 7);
        let want = [5000, 5001, 9000, 9001, 0, 1, 2, 3, 0, 1, 2];
        assert_eq!(got, want.map(|number| Some(number).filter(|&number| number > 0)));
        assert_eq!(feed.stats.packets_lost.get(), 3998);
    }
}
