//! The ways in which samples reach a receiver.

use num_complex::Complex;

use super::{Event, Receiver};
use crate::device::cpu::copy_past_cache;
use crate::error::{Result, ensure};
use crate::sample::{SampleFormat, interleave};

/// Far beyond any radio, and far enough from overflow for every sum of positions.
const POSITION_MAX: u64 = 1 << 62;

/// Planes for a card are interleaved in pieces that stay in the first cache.
const WOVEN_BYTES: usize = 8 << 10;

mod sealed {
    pub trait Plain: bytemuck::Pod {
        /// `None` for bytes, which may hold any format.
        const FORMAT: Option<crate::SampleFormat>;
    }
}

/// What a slice of samples may be made of: bytes for any format, or else the format's own numbers
/// (`f32`, `i16` or `i8`), plain or as `Complex`.
pub trait SampleType: sealed::Plain {}

macro_rules! elements {
    ($($type:ty: $format:expr),*) => {$(
        impl sealed::Plain for $type {
            const FORMAT: Option<SampleFormat> = $format;
        }
        impl SampleType for $type {}
    )*};
}

elements!(
    u8: None,
    i8: Some(SampleFormat::Ci8),
    i16: Some(SampleFormat::Ci16),
    f32: Some(SampleFormat::Cf32),
    Complex<u8>: Some(SampleFormat::Cu8),
    Complex<i8>: Some(SampleFormat::Ci8),
    Complex<i16>: Some(SampleFormat::Ci16),
    Complex<f32>: Some(SampleFormat::Cf32)
);

/// Where the input stands.
pub(super) struct Cursor {
    /// The index of the next sample.
    position: u64,
    /// Lost samples before it that the waveform has not been told of, for lack of room.
    /// It is 0 for a discontinuity at which none was lost.
    gap: Option<u64>,
    /// The start of a sample whose rest has yet to come.
    partial: Vec<u8>,
    pub gaps: u64,
    /// The losses that the daemon has been told of.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub reported: u64,
}

impl Cursor {
    pub fn new(stride: usize) -> Self {
        Self { position: 0, gap: None, partial: Vec::with_capacity(stride), gaps: 0, reported: 0 }
    }
}

impl Receiver {
    /// Takes interleaved samples, cut anywhere, and gives the number of elements taken. That is
    /// fewer than all when results are waiting: [`wait`](Self::wait) for one, then go on.
    pub fn push<T: SampleType>(&mut self, samples: &[T]) -> Result<usize> {
        self.check_element(T::FORMAT, size_of::<T>())?;
        Ok(self.push_bytes(bytemuck::cast_slice(samples))? / size_of::<T>())
    }

    /// As [`push`](Self::push), with one slice of whole samples for each antenna. Gives the number
    /// of elements taken from each.
    pub fn push_planar<T: SampleType>(&mut self, antennas: &[&[T]]) -> Result<usize> {
        self.check_element(T::FORMAT, size_of::<T>())?;
        let (count, sample_bytes) = (self.input.antennas, self.input.format.bytes());
        ensure!(antennas.len() == count, "{} slices for {count} antennas", antennas.len());
        let bytes = size_of_val(antennas[0]);
        ensure!(
            bytes.is_multiple_of(sample_bytes)
                && antennas.iter().all(|it| size_of_val(*it) == bytes),
            "every antenna's slice must hold the same whole number of samples"
        );
        let weave = |from: usize, out: &mut [u8]| {
            for (antenna, plane) in antennas.iter().enumerate() {
                let plane = &bytemuck::cast_slice(plane)[from..][..out.len() / count];
                interleave(plane, sample_bytes, antenna, count, out);
            }
        };
        let (mut taken, stride) = (0, self.stride());
        let is_uploaded = self.engine.stream_mut().uploads_room() && stride <= WOVEN_BYTES;
        while taken < bytes {
            let room = self.room()?;
            let len = (room.len() / count).min(bytes - taken);
            if len == 0 {
                break;
            }
            if is_uploaded {
                let (mut woven, piece) = ([0; WOVEN_BYTES], WOVEN_BYTES / stride * stride);
                for (index, part) in room[..len * count].chunks_mut(piece).enumerate() {
                    weave(taken + index * piece / count, &mut woven[..part.len()]);
                    copy_past_cache(&woven[..part.len()], part);
                }
            } else {
                weave(taken, &mut room[..len * count]);
            }
            self.accept(len / sample_bytes)?;
            taken += len;
        }
        Ok(taken / size_of::<T>())
    }

    /// Pushes all of `samples`, and hands each result that is ready meanwhile to `handle`.
    pub fn feed<T: SampleType>(
        &mut self,
        mut samples: &[T],
        mut handle: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<()> {
        loop {
            samples = &samples[self.push(samples)?..];
            let mut blocked = !samples.is_empty();
            while let Some(event) = self.next(blocked)? {
                handle(event)?;
                blocked = false;
            }
            if samples.is_empty() {
                return Ok(());
            }
        }
    }

    /// Lends the place where the next samples go, to be filled and then [`commit`](Self::commit)ted.
    /// It is empty while results are waiting.
    pub fn room(&mut self) -> Result<&mut [u8]> {
        ensure!(
            self.cursor.partial.is_empty(),
            "the last push ended inside a sample: push its rest first"
        );
        self.open_room()
    }

    /// Says that this many samples of every antenna were written at the start of the room.
    pub fn commit(&mut self, samples: usize) -> Result<()> {
        let room = self.room()?.len() / self.stride();
        ensure!(samples <= room, "cannot commit {samples} samples: the room holds {room}");
        if samples == 0 { Ok(()) } else { self.accept(samples) }
    }

    /// Gives the timestamp of the next sample, counted in samples from the start of the input.
    ///
    /// One past [`position`](Self::position) is a gap. It costs only the slots or bursts that it
    /// touches, and later results keep their true slots and sample numbers.
    pub fn seek(&mut self, timestamp: u64) -> Result<()> {
        let cursor = &mut self.cursor;
        ensure!(
            timestamp >= cursor.position,
            "the timestamp went back from {} to {timestamp}: call `finish` to start a new input",
            cursor.position
        );
        ensure!(
            timestamp <= POSITION_MAX,
            "the timestamp {timestamp} is past the limit of 2^62 samples"
        );
        if timestamp > cursor.position {
            cursor.gaps += u64::from(cursor.position > 0);
            *cursor.gap.get_or_insert(0) += timestamp - cursor.position;
            cursor.position = timestamp;
            cursor.partial.clear();
        }
        Ok(())
    }

    /// As [`seek`](Self::seek), where the signal does not follow on even if no sample was lost, as
    /// after a retune. No burst, frame or window spans the place.
    pub fn resume_at(&mut self, timestamp: u64) -> Result<()> {
        self.seek(timestamp)?;
        self.cursor.gap.get_or_insert(0);
        Ok(())
    }

    /// The timestamp that the next sample has, unless [`seek`](Self::seek) says otherwise.
    pub fn position(&self) -> u64 {
        self.cursor.position
    }

    /// The bytes of one sample of every antenna.
    pub fn stride(&self) -> usize {
        self.input.stride()
    }

    /// Ends the input. Call [`wait`](Self::wait) until it gives `None`; after that the receiver
    /// takes a new input, from sample 0.
    pub fn finish(&mut self) -> Result<()> {
        (self.cursor.position, self.cursor.gap) = (0, None);
        self.cursor.partial.clear();
        if let Some(watch) = &mut self.watch {
            watch.end_input();
        }
        self.engine.stream_mut().finish()
    }

    fn check_element(&self, format: Option<SampleFormat>, bytes: usize) -> Result<()> {
        let (given, own) = (format.unwrap_or(self.input.format), self.input.format);
        ensure!(given == own, "these samples are {given}, but the config's input.format is {own}");
        ensure!(
            self.cursor.partial.len().is_multiple_of(bytes),
            "the last push ended inside a number: push its rest as bytes first"
        );
        Ok(())
    }

    fn push_bytes(&mut self, bytes: &[u8]) -> Result<usize> {
        let (stride, mut rest) = (self.stride(), bytes);
        let is_uploaded = self.engine.stream_mut().uploads_room();
        while self.cursor.partial.len() + rest.len() >= stride {
            if self.open_room()?.is_empty() {
                return Ok(bytes.len() - rest.len());
            }
            let (room, partial) = (self.engine.stream_mut().room()?, &mut self.cursor.partial);
            let samples = room.len().min(partial.len() + rest.len()) / stride;
            let (head, tail) = room[..samples * stride].split_at_mut(partial.len());
            head.copy_from_slice(partial);
            match is_uploaded {
                true => copy_past_cache(&rest[..tail.len()], tail),
                false => tail.copy_from_slice(&rest[..tail.len()]),
            }
            rest = &rest[tail.len()..];
            partial.clear();
            self.accept(samples)?;
        }
        self.cursor.partial.extend_from_slice(rest);
        Ok(bytes.len())
    }

    /// The waveform's room, once it has been told of any gap.
    fn open_room(&mut self) -> Result<&mut [u8]> {
        let stream = self.engine.stream_mut();
        if let Some(lost) = self.cursor.gap {
            if stream.room()?.is_empty() {
                return Ok(&mut []);
            }
            self.cursor.gap = None;
            stream.gap(lost)?;
        }
        stream.room()
    }

    fn accept(&mut self, samples: usize) -> Result<()> {
        if let Some(watch) = &mut self.watch
            && watch.count_samples(samples)
        {
            let room = self.engine.stream_mut().room()?;
            watch.sample(&room[..samples * self.input.stride()], self.cursor.position);
        }
        self.cursor.position += samples as u64;
        self.engine.stream_mut().commit(samples)
    }
}
