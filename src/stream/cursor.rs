//! Samples that are cut anywhere, and their timestamps, on their way into a waveform.

use super::SampleType;
use crate::device::cpu::copy_past_cache;
use crate::error::{Result, ensure};
use crate::sample::{Input, interleave};

/// Far beyond any radio, and far enough from overflow for every sum of positions.
const POSITION_MAX: u64 = 1 << 62;

/// Planes for a card are interleaved in pieces that stay in the first cache.
const WOVEN_BYTES: usize = 8 << 10;

/// What takes whole samples from a [`Cursor`].
pub(crate) trait Intake {
    /// Where the next samples go, interleaved. It is empty while results are waiting.
    fn room(&mut self) -> Result<&mut [u8]>;

    /// Whether the room crosses a bus to the GPU as it is, and the host never reads it.
    fn uploads_room(&self) -> bool;

    /// The first `samples` of the room are filled, and the first has the timestamp `position`.
    fn commit(&mut self, position: u64, samples: usize) -> Result<()>;

    /// This many samples were lost, or none at a retune. Called only when there is room.
    fn gap(&mut self, samples: u64) -> Result<()>;
}

/// Where the input stands.
pub(crate) struct Cursor {
    input: Input,
    /// The index of the next sample.
    position: u64,
    /// Lost samples before it that the waveform has not been told of, for lack of room.
    /// It is 0 for a discontinuity at which none was lost.
    gap: Option<u64>,
    /// The start of a sample whose rest has yet to come.
    partial: Vec<u8>,
    gaps: u64,
}

impl Cursor {
    pub(crate) fn new(input: Input) -> Self {
        let partial = Vec::with_capacity(input.stride());
        Self { input, position: 0, gap: None, partial, gaps: 0 }
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// How many times samples were lost.
    pub(crate) fn gaps(&self) -> u64 {
        self.gaps
    }

    pub(crate) fn stride(&self) -> usize {
        self.input.stride()
    }

    /// Gives the number of elements taken.
    pub(crate) fn push<T: SampleType>(
        &mut self,
        intake: &mut dyn Intake,
        samples: &[T],
    ) -> Result<usize> {
        self.check_element::<T>()?;
        Ok(self.push_bytes(intake, bytemuck::cast_slice(samples))? / size_of::<T>())
    }

    /// Gives the number of elements taken from each antenna.
    pub(crate) fn push_planar<T: SampleType>(
        &mut self,
        intake: &mut dyn Intake,
        antennas: &[&[T]],
    ) -> Result<usize> {
        self.check_element::<T>()?;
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
        let is_uploaded = intake.uploads_room() && stride <= WOVEN_BYTES;
        while taken < bytes {
            let room = self.room(intake)?;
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
            self.accept(intake, len / sample_bytes)?;
            taken += len;
        }
        Ok(taken / size_of::<T>())
    }

    pub(crate) fn room<'a>(&mut self, intake: &'a mut dyn Intake) -> Result<&'a mut [u8]> {
        ensure!(
            self.partial.is_empty(),
            "the last push ended inside a sample: push its rest first"
        );
        self.open_room(intake)
    }

    pub(crate) fn commit(&mut self, intake: &mut dyn Intake, samples: usize) -> Result<()> {
        let room = self.room(intake)?.len() / self.stride();
        ensure!(samples <= room, "cannot commit {samples} samples: the room holds {room}");
        if samples == 0 { Ok(()) } else { self.accept(intake, samples) }
    }

    pub(crate) fn seek(&mut self, timestamp: u64) -> Result<()> {
        ensure!(
            timestamp >= self.position,
            "the timestamp went back from {} to {timestamp}: call `finish` to start a new input",
            self.position
        );
        ensure!(
            timestamp <= POSITION_MAX,
            "the timestamp {timestamp} is past the limit of 2^62 samples"
        );
        if timestamp > self.position {
            self.gaps += u64::from(self.position > 0);
            *self.gap.get_or_insert(0) += timestamp - self.position;
            self.position = timestamp;
            self.partial.clear();
        }
        Ok(())
    }

    pub(crate) fn resume_at(&mut self, timestamp: u64) -> Result<()> {
        self.seek(timestamp)?;
        self.gap.get_or_insert(0);
        Ok(())
    }

    /// Goes back to sample 0, for a new input.
    pub(crate) fn rewind(&mut self) {
        (self.position, self.gap) = (0, None);
        self.partial.clear();
    }

    fn check_element<T: SampleType>(&self) -> Result<()> {
        let (given, own) = (T::FORMAT.unwrap_or(self.input.format), self.input.format);
        ensure!(given == own, "these samples are {given}, but the planned input.format is {own}");
        ensure!(
            self.partial.len().is_multiple_of(size_of::<T>()),
            "the last push ended inside a number: push its rest as bytes first"
        );
        Ok(())
    }

    fn push_bytes(&mut self, intake: &mut dyn Intake, bytes: &[u8]) -> Result<usize> {
        let (stride, is_uploaded, mut rest) = (self.stride(), intake.uploads_room(), bytes);
        while self.partial.len() + rest.len() >= stride {
            let room = self.open_room(intake)?;
            if room.is_empty() {
                return Ok(bytes.len() - rest.len());
            }
            let samples = room.len().min(self.partial.len() + rest.len()) / stride;
            let (head, tail) = room[..samples * stride].split_at_mut(self.partial.len());
            head.copy_from_slice(&self.partial);
            match is_uploaded {
                true => copy_past_cache(&rest[..tail.len()], tail),
                false => tail.copy_from_slice(&rest[..tail.len()]),
            }
            rest = &rest[tail.len()..];
            self.partial.clear();
            self.accept(intake, samples)?;
        }
        self.partial.extend_from_slice(rest);
        Ok(bytes.len())
    }

    /// The waveform's room, once it has been told of any gap.
    fn open_room<'a>(&mut self, intake: &'a mut dyn Intake) -> Result<&'a mut [u8]> {
        if let Some(lost) = self.gap {
            if intake.room()?.is_empty() {
                return Ok(&mut []);
            }
            self.gap = None;
            intake.gap(lost)?;
        }
        intake.room()
    }

    fn accept(&mut self, intake: &mut dyn Intake, samples: usize) -> Result<()> {
        let first = self.position;
        self.position += samples as u64;
        intake.commit(first, samples)
    }
}
