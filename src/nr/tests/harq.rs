//! Soft bits last exactly as long as their process is known to hold the same block.

use num_complex::Complex32;

use super::link::{Link, Path, hear};
use super::{carrier, grant};
use crate::Receiver;
use crate::nr::Grant;
use crate::testing::devices;

/// A block that is sent in slots 0 and 4, and passes only if the two are combined.
struct Exchange {
    link: Link,
    first: Grant,
    again: Grant,
    payload: Vec<u8>,
    slots: Vec<Vec<Complex32>>,
}

/// What happens between the two.
type Between<'a> = &'a dyn Fn(&Exchange, &mut Receiver);

impl Exchange {
    fn new() -> Self {
        let mut config = carrier(12, &[]);
        let limits = &mut config.limits;
        (limits.harq_processes, limits.users, limits.mcs) = (Some(4), Some(2), Some(16));
        let mut link = Link::new(config, 1, 6.0, 2);
        link.config.runtime.in_flight = 4;
        let first = Grant { harq_process: Some(5), ..grant(9, 0..12, (1, 16), &[0]) };
        let (again, payload) = (Grant { new_data: false, rv: 2, ..first }, link.payload(&first));
        let carry = |slot| {
            let grant = if slot == 4 { again } else { first };
            link.carry(slot, &[(grant, Path::default(), payload.clone())])
        };
        let slots = (0..5).map(carry).collect();
        Self { link, first, again, payload, slots }
    }

    /// Feeds the slots up to `end`, without waiting for their results.
    fn feed_until(&self, receiver: &mut Receiver, end: usize) {
        let (samples, start) = (self.slots[..end].concat(), receiver.position() as usize);
        receiver.feed(&samples[start..], |_| Ok(())).unwrap();
    }

    fn lose_until(&self, receiver: &mut Receiver, end: usize) {
        receiver.seek((end * self.slots[0].len() - 100) as u64).unwrap();
    }

    fn assert_combined(&self, is_combined: bool, cases: &[(&str, Between<'_>)]) {
        for device in devices() {
            let mut receiver = self.link.receiver(&device);
            for (name, between) in cases {
                receiver.schedule(0, &self.first).unwrap();
                between(self, &mut receiver);
                receiver.schedule(4, &self.again).unwrap();
                self.feed_until(&mut receiver, 4);
                let heard = hear(&mut receiver, &self.slots[4]).pop().unwrap();
                let wanted = is_combined.then(|| self.payload.clone());
                assert_eq!((heard.slot, heard.payload), (4, wanted), "{name}");
                receiver.finish().unwrap();
            }
        }
    }

    fn refuse(&self, receiver: &mut Receiver, slot: u64, grant: Grant) {
        receiver.schedule(slot, &Grant { mcs: 20, ..grant }).unwrap_err();
    }
}

#[test]
fn new_data_that_is_not_decoded_still_ends_the_earlier_block() {
    let cases: [(&str, Between<'_>); 10] = [
        ("refused", &|it, receiver| it.refuse(receiver, 2, it.first)),
        ("refused in the same slot", &|it, receiver| it.refuse(receiver, 4, it.first)),
        ("refused among a flood", &|it, receiver| {
            it.refuse(receiver, 2, it.first);
            (0..300).for_each(|rnti| it.refuse(receiver, 1, Grant { rnti: 10 + rnti, ..it.first }));
        }),
        ("late", &|it, receiver| {
            it.feed_until(receiver, 3);
            assert!(receiver.schedule(2, &it.first).unwrap_err().is_late());
        }),
        ("in a gap", &|it, receiver| {
            receiver.schedule(2, &it.first).unwrap();
            it.feed_until(receiver, 1);
            it.lose_until(receiver, 4);
        }),
        ("in a broken slot", &|it, receiver| {
            receiver.schedule(2, &it.first).unwrap();
            it.feed_until(receiver, 2);
            it.lose_until(receiver, 3);
        }),
        ("unreadable", &|it, receiver| {
            it.feed_until(receiver, 1);
            receiver.lose_grant();
        }),
        ("unreadable while the first waits", &|_, receiver| receiver.lose_grant()),
        ("a new stream", &|it, receiver| {
            it.feed_until(receiver, 1);
            receiver.finish().unwrap();
            while receiver.wait().unwrap().is_some() {}
        }),
        ("standing, in a gap", &|it, receiver| {
            let mut config = it.link.config.clone();
            config.nr.as_mut().unwrap().pusch.push(it.first);
            receiver.reconfigure(&config).unwrap();
            it.feed_until(receiver, 1);
            it.lose_until(receiver, 4);
        }),
    ];
    Exchange::new().assert_combined(false, &cases);
}

#[test]
fn a_suggested_frequency_is_used_only_if_the_signal_is_compensated_for_it() {
    const HZ: f64 = 1_747_530_000.0;
    for sent_with in [Some(HZ), None] {
        let mut exchange = Exchange::new();
        let Exchange { link, first, again, payload, .. } = &mut exchange;
        link.nr().carrier_hz = sent_with;
        // The first slot fails either way, so the second decides.
        let grants = [*first, grant(3, 0..12, (1, 5), &[0]), *first, *again];
        let payloads =
            [payload.clone(), link.payload(&grants[1]), payload.clone(), payload.clone()];
        let carry = |at: usize| {
            link.carry(at as u64, &[(grants[at], Path::default(), payloads[at].clone())])
        };
        let samples: Vec<_> = (0..4).flat_map(carry).collect();
        link.nr().carrier_hz = None;
        for device in devices() {
            let mut receiver = link.receiver(&device);
            receiver.suggest_frequency(HZ);
            (0..).zip(&grants).for_each(|(slot, grant)| receiver.schedule(slot, grant).unwrap());
            let heard = hear(&mut receiver, &samples).into_iter().map(|heard| heard.payload);
            assert!(heard.eq([None, Some(payloads[1].clone()), None, Some(payload.clone())]));
        }
    }
}

#[test]
fn mishaps_of_other_blocks_do_not_stop_combining() {
    let other = |it: &Exchange| Grant { harq_process: Some(6), ..it.first };
    let cases: [(&str, Between<'_>); 7] = [
        ("nothing", &|_, _| {}),
        ("a gap", &|it, receiver| {
            receiver.schedule(2, &other(it)).unwrap();
            receiver.schedule(3, &it.again).unwrap();
            it.feed_until(receiver, 1);
            it.lose_until(receiver, 4);
        }),
        ("another process", &|it, receiver| it.refuse(receiver, 2, other(it))),
        ("a refused retransmission", &|it, receiver| it.refuse(receiver, 2, it.again)),
        ("later new data", &|it, receiver| it.refuse(receiver, 5, it.first)),
        ("a repeated grant", &|it, receiver| {
            receiver.schedule(0, &it.first).unwrap_err();
            it.feed_until(receiver, 2);
            receiver.schedule(0, &it.first).unwrap_err();
        }),
        ("a distant flood", &|it, receiver| {
            (0..300).for_each(|slot| it.refuse(receiver, 1_000_000_000 + slot, it.first));
        }),
    ];
    Exchange::new().assert_combined(true, &cases);
}
