use arenaphy::{Complex32, Config, Device, Event, nr};

use super::*;

const SLOT: [Complex32; 1920] = [Complex32::ZERO; 1920];

/// A scheduler and its receiver, on a clock that the test moves.
struct Cell {
    scheduler: Scheduler,
    receiver: Receiver,
    stats: Stats,
    now: Instant,
}

impl Cell {
    /// After eight slots of a first stream.
    fn new() -> Self {
        let receiver =
            Receiver::new(&Config::from(nr::Config::new(30, 4)), &Device::cpu()).unwrap();
        let now = Instant::now();
        let mut cell =
            Self { scheduler: Scheduler::new(now), receiver, stats: Stats::default(), now };
        cell.decode(8);
        cell
    }

    fn meet(&mut self, piece: Piece<'_>) {
        self.scheduler.meet(&piece, self.now, &mut self.receiver, &self.stats);
        if piece == Piece::EndOfStream {
            self.receiver.finish().unwrap();
        }
    }

    fn idle(&mut self, milliseconds: u64) {
        self.now += Duration::from_millis(milliseconds);
        self.meet(Piece::Empty);
    }

    fn send(&mut self, slots: impl IntoIterator<Item = u64>) {
        for slot in slots {
            let line = ScheduledGrant::new(slot, Grant::new(1, 1, 0..4, 0));
            self.scheduler.take(line, self.now, &mut self.receiver, &self.stats);
        }
    }

    /// Feeds so many slots, and gives those that had a grant.
    fn decode(&mut self, slots: usize) -> Vec<u64> {
        let mut granted = vec![];
        for _ in 0..slots {
            self.meet(Piece::Samples(0, &[]));
            let note = |event: Event<'_>| {
                granted.extend(if let Event::Block(block) = event {
                    Some(block.slot)
                } else {
                    None
                });
                Ok(())
            };
            self.receiver.feed(&SLOT, note).unwrap();
        }
        granted
    }

    fn restart(&mut self) -> Vec<u64> {
        self.meet(Piece::EndOfStream);
        self.decode(12)
    }

    fn scheduled_and_refused(&self) -> [u64; 2] {
        [self.stats.grants.get(), self.stats.grants_refused.get()]
    }
}

#[test]
fn grants_after_a_silence_are_for_the_stream_that_follows() {
    for slots in [&[0, 1, 9][..], &[6, 7], &[9, 10]] {
        let mut cell = Cell::new();
        cell.idle(300);
        cell.send(slots.iter().copied());
        assert_eq!(cell.restart(), slots);
        assert_eq!(cell.scheduled_and_refused(), [slots.len() as u64, 0]);
        assert_eq!(cell.restart(), [0_u64; 0]);
    }
}

#[test]
fn grants_of_a_new_stream_may_overtake_the_old_streams_backlog() {
    let mut cell = Cell::new();
    cell.send([0, 1, 5]);
    cell.decode(3);
    assert_eq!(cell.restart(), [0, 1, 5]);
}

#[test]
fn a_flood_during_the_silence_does_not_shut_them_out() {
    let mut cell = Cell::new();
    cell.idle(300);
    cell.send((1 << 30..(1 << 30) + 2 * KEPT_MAX as u64).chain([2, 3]));
    assert_eq!(cell.restart(), [2, 3]);
}

#[test]
fn an_old_streams_grants_do_not_reach_the_next() {
    let mut cell = Cell::new();
    cell.send([7]);
    for slot in 8..12 {
        cell.idle(60);
        cell.send([slot]);
    }
    assert_eq!(cell.restart(), [0_u64; 0]);
    assert_eq!(cell.scheduled_and_refused(), [4, 1]);
}

#[test]
fn when_the_stream_goes_on_late_grants_are_refused() {
    let mut cell = Cell::new();
    cell.idle(300);
    cell.send([0, 9]);
    assert_eq!(cell.decode(2), [9]);
    assert_eq!(cell.scheduled_and_refused(), [1, 1]);
    assert_eq!(cell.restart(), [0_u64; 0]);
}
