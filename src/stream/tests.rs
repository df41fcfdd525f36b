use std::marker::PhantomData;
use std::ops::Range;

use fastrand::Rng;
use num_complex::{Complex, Complex32};

use super::{Frame, Framing, Stream, Waveform};
use crate::fuzz::for_each_case;
use crate::ops::fir::Fir;
use crate::pipeline::{Pipeline, Planner, Tensor, Value};
use crate::testing::devices;
use crate::{Device, Result, Target};

/// Gives each frame back as it came.
struct Echo<T>(Framing, PhantomData<T>);

impl<T: Value> Waveform for Echo<T> {
    type Sample = T;
    type Outputs = Tensor<T>;
    type Event<'a> = (u64, usize, Vec<T>);

    fn framing(&self) -> Framing {
        self.0
    }

    fn plan(&self, planner: &mut Planner, frame: Tensor<T>) -> Result<Tensor<T>> {
        let copy = planner.scratch::<T>("copy", frame.shape())?;
        planner.assign(copy, frame)?;
        planner.output(copy)
    }

    fn read(&mut self, copy: &Tensor<T>, frame: Frame<'_>) -> Result<(u64, usize, Vec<T>)> {
        Ok((frame.sample, frame.len, frame.output(*copy)?.to_vec()))
    }
}

type Echoed = (u64, usize, Vec<Complex<i16>>);

fn samples(timestamps: Range<u64>, antennas: usize) -> Vec<Complex<i16>> {
    let row = |at| (1..=antennas).map(move |antenna| Complex::new(at as i16, antenna as i16));
    timestamps.flat_map(row).collect()
}

/// The frames of samples that follow on, straight from the definitions of `Framing`.
fn frames_of(run: Range<u64>, framing: Framing) -> Vec<Echoed> {
    let Framing { len, hop, antennas, is_slotted, .. } = framing;
    let first = if is_slotted { run.start.next_multiple_of(hop as u64) } else { run.start };
    let mut frames = Vec::new();
    for start in (first..run.end).step_by(hop) {
        let end = run.end.min(start + len as u64);
        let mut values = samples(start..end, antennas);
        if values.len() == len * antennas || !is_slotted {
            values.resize(len * antennas, Complex::default());
            frames.push((start, (end - start) as usize, values));
        }
        if end == run.end {
            break;
        }
    }
    frames
}

/// Pushes `values` in one of the three ways, cut at random, and keeps the results.
fn send(
    stream: &mut Stream<Echo<Complex<i16>>>,
    values: &[Complex<i16>],
    rng: &mut Rng,
    got: &mut Vec<Echoed>,
) {
    let (antennas, way, mut rest) = (stream.waveform().0.antennas, rng.u8(..3), values);
    if way == 0 {
        for chunk in bytemuck::cast_slice::<_, u8>(values).chunks(rng.usize(1..200)) {
            let keep = |event| {
                got.push(event);
                Ok(())
            };
            stream.feed(chunk, keep).unwrap();
        }
        return;
    }
    while !rest.is_empty() {
        let chunk = &rest[..rest.len().min(antennas * rng.usize(1..40))];
        let taken = if way == 1 {
            let plane = |first| Vec::from_iter(chunk.iter().skip(first).step_by(antennas).copied());
            let planes = Vec::from_iter((0..antennas).map(plane));
            stream.push_planar(&Vec::from_iter(planes.iter().map(Vec::as_slice))).unwrap()
        } else {
            let room = stream.room().unwrap();
            let len = room.len().min(chunk.len());
            room[..len].copy_from_slice(&chunk[..len]);
            stream.commit(len / antennas).unwrap();
            len / antennas
        };
        if taken == 0 {
            got.push(stream.wait().unwrap().expect("there is room unless a result is waiting"));
        }
        rest = &rest[taken * antennas..];
    }
}

#[test]
fn frames_follow_their_definition_through_any_chunks_and_gaps() {
    for device in devices() {
        let mut frames = 0;
        for_each_case(if device.gpu().is_some() { 30 } else { 300 }, |rng| {
            let len = rng.usize(1..24);
            let framing = if rng.bool() { Framing::slots(len) } else { Framing::blocks(len) };
            let framing = framing
                .with_hop(if rng.bool() { len } else { rng.usize(1..60) })
                .with_antennas(rng.usize(1..4))
                .with_frames_in_flight(rng.usize(1..5));
            let mut stream = Stream::new(Echo(framing, PhantomData), &device).unwrap();
            let (mut got, mut want) = (Vec::new(), Vec::new());
            for _input in 0..2 {
                for _run in 0..4 {
                    let start = stream.position() + [0, 1, rng.u64(..50), 1 << 50][rng.usize(..4)];
                    let run = start..start + rng.u64(..100);
                    stream.resume_at(start).unwrap();
                    send(&mut stream, &samples(run.clone(), framing.antennas), rng, &mut got);
                    want.extend(frames_of(run, framing));
                }
                stream.finish().unwrap();
            }
            got.extend(std::iter::from_fn(|| stream.wait().unwrap()));
            assert_eq!(got, want, "{framing:?}");
            frames += got.len();
        });
        assert!(frames > 100);
    }
}

/// Each sample plus the one before it.
struct PairSums {
    starts: usize,
}

impl Waveform for PairSums {
    type Sample = Complex32;
    type Outputs = Tensor<Complex32>;
    type Event<'a> = &'a [Complex32];

    fn framing(&self) -> Framing {
        Framing::blocks(2)
    }

    fn plan(&self, planner: &mut Planner, frame: Tensor<Complex32>) -> Result<Self::Outputs> {
        let sums = planner.add(Fir::new(&[1.0, 1.0], 2), frame)?;
        planner.output(sums)
    }

    fn read<'a>(&mut self, sums: &Self::Outputs, frame: Frame<'a>) -> Result<&'a [Complex32]> {
        Ok(&frame.output(*sums)?[..frame.len])
    }

    fn start(&mut self, _: &Self::Outputs, _: &mut Pipeline) -> Result<()> {
        self.starts += 1;
        Ok(())
    }
}

#[test]
fn a_filter_keeps_its_history_between_frames_and_not_across_a_gap() {
    for device in devices() {
        let mut stream = Stream::new(PairSums { starts: 0 }, &device).unwrap();
        let mut got = Vec::new();
        let mut keep = |sums: &[Complex32]| {
            got.extend(sums.iter().map(|sum| sum.re));
            Ok(())
        };
        stream.feed(&[1.0, 2.0, 4.0, 8.0].map(Complex32::from), &mut keep).unwrap();
        stream.seek(9).unwrap();
        stream.feed(&[16.0, 32.0, 64.0].map(Complex32::from), &mut keep).unwrap();
        stream.finish().unwrap();
        while let Some(sums) = stream.wait().unwrap() {
            keep(sums).unwrap();
        }
        assert_eq!(got, [1.0, 3.0, 6.0, 12.0, 16.0, 48.0, 96.0]);
        assert_eq!((stream.waveform().starts, stream.gaps()), (2, 1));
    }
}

#[test]
fn unsigned_samples_are_padded_with_their_own_silence() {
    let echo = Echo::<Complex<u8>>(Framing::blocks(2), PhantomData);
    let mut stream = Stream::new(echo, &Device::cpu()).unwrap();
    stream.push(&[1u8, 2]).unwrap();
    stream.finish().unwrap();
    let want = vec![Complex::new(1, 2), Complex::new(128, 128)];
    assert_eq!(stream.wait().unwrap(), Some((0, 1, want)));
}

#[test]
fn what_cannot_stream_is_refused_by_name() {
    fn refusal<T: Value>(framing: Framing) -> String {
        Stream::plan(Echo::<T>(framing, PhantomData), &Target::cpu(1)).err().unwrap().to_string()
    }
    let good = Framing::slots(8);
    assert!(refusal::<f32>(good).contains("`Sample` is f32"));
    for (framing, named) in [
        (Framing::slots(0), "`frame`"),
        (good.with_antennas(usize::MAX), "`frame`"),
        (good.with_hop(0), "hop"),
        (good.with_frames_in_flight(17), "in flight"),
    ] {
        let text = refusal::<Complex32>(framing);
        assert!(text.contains(named), "{text}");
    }
    let mut stream = Stream::new(PairSums { starts: 0 }, &Device::cpu()).unwrap();
    assert!(stream.push(&[0i16; 2]).unwrap_err().to_string().contains("ci16"));
}
