//! The library's streaming interface.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell as Tally;

use arenaphy::memory::ByteSize;
use arenaphy::{Config, Device, Error, Event, Receiver, SharedBudget};
use serde_json::Value;

use crate::cell::{CONFIG, Cell, SLOT_BYTES, SLOT_SAMPLES, SLOTS, STRIDE, good_blocks};
use crate::support::{arenaphy, devices};

struct CountingByThread;

thread_local! {
    static ALLOCATIONS: Tally<u64> = const { Tally::new(0) };
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingByThread {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingByThread = CountingByThread;

fn open(device: &str) -> Device {
    Device::open(device.parse().unwrap()).unwrap()
}

fn json(event: &Event<'_>) -> Value {
    let mut line = vec![];
    event.write_json(&mut line).unwrap();
    serde_json::from_slice(&line).unwrap()
}

fn collect(receiver: &mut Receiver, wait: bool, all: &mut Vec<Value>) {
    while let Some(event) = if wait { receiver.wait() } else { receiver.poll() }.unwrap() {
        all.push(json(&event));
    }
}

fn finish(receiver: &mut Receiver, mut all: Vec<Value>) -> Vec<Value> {
    receiver.finish().unwrap();
    collect(receiver, true, &mut all);
    all
}

/// Delivers ci16 `samples` in random pieces, each in a random one of the three ways.
fn deliver(
    receiver: &mut Receiver,
    mut samples: &[u8],
    rng: &mut fastrand::Rng,
    all: &mut Vec<Value>,
) {
    let (stride, mut sent) = (receiver.stride(), 0);
    while !samples.is_empty() {
        let most = 1 << rng.u32(..17);
        let piece = &samples[..rng.usize(..=most).min(samples.len())];
        let whole = &piece[..piece.len() / stride * stride];
        let taken = match if sent % stride == 0 { rng.u8(..3) } else { 0 } {
            0 => receiver.push(piece).unwrap(),
            1 => {
                let plane =
                    |at| whole.chunks(4).skip(at).step_by(stride / 4).flatten().copied().collect();
                let planes: Vec<Vec<u8>> = (0..stride / 4).map(plane).collect();
                let planes: Vec<&[u8]> = planes.iter().map(Vec::as_slice).collect();
                receiver.push_planar(&planes).unwrap() * planes.len()
            }
            _ => {
                let room = receiver.room().unwrap();
                let len = room.len().min(whole.len());
                room[..len].copy_from_slice(&whole[..len]);
                receiver.commit(len / stride).unwrap();
                len
            }
        };
        (samples, sent) = (&samples[taken..], sent + taken);
        if taken == 0 || rng.bool() {
            collect(receiver, taken == 0, all);
        }
    }
}

/// A receiver for each waveform and device, with a recording and what `rx` finds in it.
fn for_each_waveform(check: impl FnMut(&mut Receiver, &[u8], &[Value])) {
    for_each_waveform_with(|_| (), check);
}

/// The same, with a change to the receiver's config.
fn for_each_waveform_with(
    change: impl Fn(&mut Config),
    mut check: impl FnMut(&mut Receiver, &[u8], &[Value]),
) {
    let cell = Cell::new();
    let input = "[input]\nformat = \"ci16\"\nantennas = 2\nsample_rate = 20e6\n";
    let ofdm = include_str!("../../examples/ofdm.toml");
    let ofdm = format!("{input}{}", &ofdm[ofdm.find("[ofdm]").unwrap()..]);
    for (kind, text) in [("block", CONFIG), ("burst", &ofdm), ("frame", &format!("{input}[wifi]"))]
    {
        let (config, recording) = (cell.write("any.toml", text), cell.path("any.sigmf-meta"));
        let sent = arenaphy!("tx", config, "--out", recording, "--frames", "8");
        assert_eq!(sent.status, Some(0), "{}", sent.stderr);
        let samples = std::fs::read(cell.path("any.sigmf-data")).unwrap();
        for device in devices() {
            let want = arenaphy!("rx", config, recording, "--json", "--device", device).lines(kind);
            assert!(want.len() >= 8, "{kind}");
            let mut config = text.parse().unwrap();
            change(&mut config);
            check(&mut Receiver::new(&config, &open(device)).unwrap(), &samples, &want);
        }
    }
}

#[test]
fn any_chunking_gives_the_results_of_the_file() {
    for_each_waveform(|receiver, samples, want| {
        for seed in 0..8 {
            let mut all = vec![];
            deliver(receiver, samples, &mut fastrand::Rng::with_seed(seed), &mut all);
            assert!(finish(receiver, all) == want, "{} with seed {seed}", want[0]["type"]);
        }
    });
}

#[test]
fn symbols_are_kept_only_while_they_are_wanted() {
    let symbols_of = |receiver: &mut Receiver, samples: &[u8], is_wanted: bool| {
        let mut all = Vec::new();
        receiver.set_symbols_wanted(is_wanted);
        let keep = |event: Event<'_>| {
            all.push(event.symbols().to_vec());
            Ok(())
        };
        receiver.feed(samples, keep).unwrap();
        receiver.finish().unwrap();
        while let Some(event) = receiver.wait().unwrap() {
            all.push(event.symbols().to_vec());
        }
        all
    };
    for_each_waveform_with(
        |config| config.output.symbols = true,
        |receiver, samples, want| {
            // A skipped pass comes first, so that no earlier symbols can pass for new ones.
            let [skipped, kept, skipped_again, kept_again] =
                [false, true, false, true].map(|it| symbols_of(receiver, samples, it));
            assert!(skipped == vec![Vec::new(); want.len()] && skipped_again == skipped);
            assert!(kept.len() == want.len() && kept_again == kept, "{}", want[0]["type"]);
            for symbols in kept {
                let energy: f32 = symbols.iter().map(|it| it.norm_sqr()).sum();
                let power = energy / symbols.len() as f32;
                assert!((0.8..1.2).contains(&power), "{}: {power}", want[0]["type"]);
            }
        },
    );
}

#[test]
fn a_gap_costs_one_result_and_moves_no_other() {
    let place = |line: &Value| {
        let slot = line["slot"].as_u64().map(|slot| slot * SLOT_SAMPLES as u64);
        slot.or(line["sample"].as_u64()).unwrap()
    };
    // A whole number of 5G frames, as the DMRS depends on a slot's number in its frame.
    let origin = (10 * SLOT_SAMPLES as u64) << 30;
    for_each_waveform(|receiver, samples, want| {
        for (seed, hit) in (0..).zip(want.iter().take(8)) {
            let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), vec![]);
            let start = place(hit) as usize + rng.usize(100..150);
            let end = start + rng.usize(150..300);
            receiver.seek(origin).unwrap();
            deliver(receiver, &samples[..start * STRIDE], &mut rng, &mut all);
            receiver.seek(origin + end as u64).unwrap();
            deliver(receiver, &samples[end * STRIDE..], &mut rng, &mut all);
            let got = finish(receiver, all);
            let got = got.iter().map(|line| (place(line) - origin, &line["payload"]));
            let spared = want.iter().map(|line| (place(line), &line["payload"]));
            let other = |&(at, _): &(u64, _)| at.abs_diff(place(hit)) > 100;
            assert!(got.filter(other).eq(spared.filter(other)), "{} with seed {seed}", hit["type"]);
        }
    });
}

#[test]
fn random_losses_cost_exactly_the_slots_that_they_touch() {
    let cell = Cell::new();
    for device in devices() {
        let mut receiver = Receiver::new(&CONFIG.parse().unwrap(), &open(device)).unwrap();
        for seed in 0..30 {
            let (mut rng, mut all, mut lost, mut at) =
                (fastrand::Rng::with_seed(seed), vec![], vec![], 0);
            while at < cell.samples.len() {
                let grain = if rng.bool() { STRIDE } else { SLOT_BYTES };
                let end = (at + rng.usize(1..3 * SLOT_BYTES))
                    .next_multiple_of(grain)
                    .min(cell.samples.len());
                if rng.u8(..3) == 0 {
                    lost.push(at..end);
                } else {
                    receiver.seek((at / STRIDE) as u64).unwrap();
                    deliver(&mut receiver, &cell.samples[at..end], &mut rng, &mut all);
                }
                at = end;
            }
            assert_eq!(
                good_blocks(&finish(&mut receiver, all)),
                cell.blocks_without(&lost),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn streaming_and_reconfiguring_allocate_nothing() {
    let cell = Cell::new();
    let (right, wrong): (Config, Config) =
        (CONFIG.parse().unwrap(), CONFIG.replace("rnti = 17", "rnti = 18").parse().unwrap());
    for device in devices() {
        let mut receiver = Receiver::new(&wrong, &open(device)).unwrap();
        let (before, mut passed) = (ALLOCATIONS.get(), 0);
        let mut count = |event: Event<'_>| {
            passed += usize::from(event.checksum_ok() == Some(true));
            event.write_json(std::io::sink()).unwrap();
            Ok(())
        };
        receiver.feed(&cell.samples[..4 * SLOT_BYTES], &mut count).unwrap();
        receiver.reconfigure(&right).unwrap();
        receiver.seek(5 * SLOT_SAMPLES as u64).unwrap();
        receiver.feed(&cell.samples[5 * SLOT_BYTES..], &mut count).unwrap();
        while let Some(event) = receiver.wait().unwrap() {
            count(event).unwrap();
        }
        assert_eq!((ALLOCATIONS.get() - before, passed), (0, SLOTS - 5));
        let larger = CONFIG.replace("mcs = 9", "mcs = 27").parse().unwrap();
        assert!(matches!(receiver.reconfigure(&larger), Err(Error::Invalid(_))));
    }
}

#[test]
fn receivers_on_several_threads_share_a_budget_and_a_device() {
    crate::support::in_own_process(share_a_budget_and_a_device);
}

fn share_a_budget_and_a_device() {
    let (cell, config) = (Cell::new(), CONFIG.parse().unwrap());
    for device in devices().into_iter().map(open) {
        let plan = Receiver::plan(&config, &device.target()).unwrap();
        let ample = SharedBudget::new(ByteSize::gib(64));
        let pair = [(); 2].map(|()| ample.receiver(&config, &device).unwrap());
        let second_bytes = ample.used_bytes() - plan.planned_bytes();
        assert!((plan.arena_bytes()..plan.planned_bytes() / 2).contains(&second_bytes));

        let budget = SharedBudget::new(ByteSize(ample.used_bytes()));
        drop(pair);
        let pair = [(); 2].map(|()| budget.receiver(&config, &device).unwrap());
        let third = budget.receiver(&config, &device).map(|it| it.sheet().to_string());
        assert!(matches!(third, Err(Error::DoesNotFit(_))), "{third:?}");
        std::thread::scope(|scope| {
            for mut receiver in pair {
                let cell = &cell;
                scope.spawn(move || {
                    let mut all = vec![];
                    deliver(
                        &mut receiver,
                        &cell.samples,
                        &mut fastrand::Rng::with_seed(1),
                        &mut all,
                    );
                    assert_eq!(good_blocks(&finish(&mut receiver, all)), cell.blocks);
                });
            }
        });
        budget.receiver(&config, &device).unwrap();
    }
}

#[test]
fn misuse_is_an_error_that_changes_nothing() {
    let mut receiver = Receiver::new(&CONFIG.parse().unwrap(), &Device::cpu()).unwrap();
    assert_eq!(receiver.push(&[0i16; 41]).unwrap(), 41);
    let errors = [
        (receiver.push(&[0f32; 4]).map(drop), "cf32"),
        (receiver.seek(9), "went back"),
        (receiver.seek(u64::MAX), "limit"),
        (receiver.room().map(drop), "inside a sample"),
        (receiver.push_planar(&[&[0i16; 2][..]]).map(drop), "2 antennas"),
        (receiver.push_planar(&[&[0i16; 2][..], &[0; 4]]).map(drop), "same whole number"),
    ];
    for (outcome, cause) in errors {
        assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert_eq!(receiver.position(), 10);
}

#[cfg(feature = "cuda")]
#[test]
fn a_receiver_runs_in_the_hosts_own_context_and_stream() {
    use cudarc::driver::sys;

    if !devices().contains(&"cuda") {
        return;
    }
    let cell = Cell::new();
    let (mut context, mut stream, mut current) =
        (std::ptr::null_mut(), std::ptr::null_mut(), std::ptr::null_mut());
    let (limit, mut stack_before, mut stack_after) = (sys::CUlimit::CU_LIMIT_STACK_SIZE, 0, 0);
    // SAFETY: the driver is started, the pointers are to locals, and the receiver is dropped before
    // its stream and its context.
    unsafe {
        sys::cuCtxCreate_v2(&mut context, 0, 0).result().unwrap();
        sys::cuStreamCreate(&mut stream, 0).result().unwrap();
        sys::cuCtxGetLimit(&mut stack_before, limit).result().unwrap();
        for lent in [stream, std::ptr::null_mut()] {
            let device = Device::adopt(0, context.cast(), lent.cast()).unwrap();
            let (mut receiver, mut all) =
                (Receiver::new(&CONFIG.parse().unwrap(), &device).unwrap(), vec![]);
            deliver(&mut receiver, &cell.samples, &mut fastrand::Rng::with_seed(1), &mut all);
            assert_eq!(good_blocks(&finish(&mut receiver, all)), cell.blocks);
        }
        sys::cuCtxGetCurrent(&mut current).result().unwrap();
        sys::cuCtxGetLimit(&mut stack_after, limit).result().unwrap();
        assert_eq!((current, stack_after), (context, stack_before));
        sys::cuStreamDestroy_v2(stream).result().unwrap();
        sys::cuCtxDestroy_v2(context).result().unwrap();
    }
}

#[test]
fn the_common_accessors_give_what_each_json_line_says() {
    for_each_waveform(|receiver, samples, want| {
        let mut lines = want.iter();
        let mut check = |event: Event<'_>| {
            let line = lines.next().unwrap();
            let either = |keys: [&str; 2]| keys.iter().find_map(|key| line.get(key));
            assert_eq!(either(["slot", "sample"]).unwrap(), event.position());
            assert_eq!(either(["crc_ok", "fcs_ok"]).and_then(Value::as_bool), event.checksum_ok());
            let hex = String::from_iter(event.payload().iter().map(|byte| format!("{byte:02x}")));
            assert_eq!(line["payload"], hex);
            // A frame's line rounds both.
            for (key, value, step) in
                [("snr_db", event.snr_db(), 0.1), ("cfo_hz", event.cfo_hz(), 1.0)]
            {
                let error = line[key].as_f64().unwrap() - f64::from(value.unwrap());
                assert!(error.abs() < step, "{key} of {event}");
            }
            Ok(())
        };
        receiver.feed(samples, &mut check).unwrap();
        receiver.finish().unwrap();
        while let Some(event) = receiver.wait().unwrap() {
            check(event).unwrap();
        }
        assert_eq!(lines.len(), 0);
    });
}
