//! DC removal, the mixer and the resampler, in front of any waveform. They run on the host.

use num_complex::Complex32;

use super::Event;
use super::dc::{self, DcRemover};
use super::engine::Engine;
use crate::SampleFormat;
use crate::config::Config;
use crate::device::cpu::Isa;
use crate::error::{Result, ensure, invalid};
use crate::ops::convert::cpu::gather;
use crate::ops::resample::{Clock, Design, cpu};
use crate::resident;
use crate::sample::Input;
use crate::stream::{Lanes, WaveformStream};

/// The most samples that are taken at a time.
const CHUNK: usize = 8192;
const _: () = assert!(dc::BLOCK <= CHUNK);
/// As many as any waveform takes.
const ANTENNAS_MAX: usize = 1024;

/// What a config asks of the front end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tuning {
    design: Design,
    input: Input,
    to_hz: f64,
    removes_dc: bool,
}

impl Tuning {
    /// `None` if the input suits the waveform as it is.
    pub(super) fn of(config: &Config) -> Result<Option<Self>> {
        let (input, offset_hz) = (config.setup()?.input, config.input.offset_hz.unwrap_or(0.0));
        let fixed = config.wifi.as_ref().map(|wifi| wifi.validate().map(|()| wifi.sample_rate()));
        let (fixed, asked) = (fixed.transpose()?, config.input.resample_hz);
        if let Some((fixed, asked)) = fixed.zip(asked) {
            ensure!(
                asked == fixed,
                "input.resample_hz is {asked}, but [wifi] works at {fixed}: drop it"
            );
        }
        let Some(from_hz) = input.sample_rate.or(fixed) else {
            ensure!(
                offset_hz == 0.0 && asked.is_none(),
                "input.offset_hz and input.resample_hz need the input's rate: set input.sample_rate"
            );
            return Ok(None);
        };
        let to_hz = fixed.or(asked).unwrap_or(from_hz);
        if from_hz.round() == to_hz.round() && offset_hz == 0.0 {
            return Ok(None);
        }
        // Wi-Fi's outermost pilots are at 21/64 of its rate, and its data ends at 26.5/64.
        ensure!(
            fixed.is_none() || from_hz >= 53.0 / 64.0 * to_hz,
            "the input's {from_hz} samples a second cannot hold a {} MHz channel: record at \
             {to_hz} or more, or set wifi.bandwidth_mhz",
            to_hz / 1e6
        );
        ensure!(input.antennas <= ANTENNAS_MAX, "cannot resample {} antennas", input.antennas);
        let design =
            Design::new(from_hz, to_hz, offset_hz).map_err(|why| invalid!("[input]: {why}"))?;
        // A carrier at the centre may be what a classifier is to recognise.
        let is_receiver = config.wifi.is_some() || config.nr.is_some() || config.ofdm.is_some();
        Ok(Some(Self { design, input, to_hz, removes_dc: is_receiver || offset_hz != 0.0 }))
    }

    /// The config as the waveform behind the front end sees it.
    pub(super) fn inner(&self, config: &Config) -> Config {
        let mut inner = config.clone();
        (inner.input.format, inner.input.sample_rate) =
            (Some(SampleFormat::Cf32), Some(self.to_hz));
        (inner.input.offset_hz, inner.input.resample_hz) = (None, None);
        inner
    }

    /// With room for the zeros that end an input.
    fn plane_len(&self) -> usize {
        2 * self.design.taps + CHUNK
    }

    pub(super) fn bytes(&self) -> usize {
        let planes = self.input.antennas * self.plane_len() * size_of::<Complex32>();
        let table = self.design.table_len() * size_of::<f32>();
        CHUNK * self.input.stride() + planes + table + self.dc_removers() * size_of::<DcRemover>()
    }

    fn dc_removers(&self) -> usize {
        if self.removes_dc { self.input.antennas } else { 0 }
    }
}

pub(super) struct Tuner {
    pub inner: Engine,
    tuning: Tuning,
    isa: Isa,
    table: Vec<f32>,
    raw: Vec<u8>,
    /// The samples that wait in `raw` for a first estimate of the DC, until that has been made.
    waiting: Option<usize>,
    dc_removers: Vec<DcRemover>,
    planes: Vec<Complex32>,
    clock: Clock,
    /// The number of the next input sample.
    position: u64,
    /// What the waveform is told once it has had all the samples before.
    ending: Option<Ending>,
}

#[derive(Clone, Copy)]
enum Ending {
    Gap(u64),
    Finish,
}

impl Tuner {
    pub(super) fn new(tuning: Tuning, mut inner: Engine) -> Self {
        let mut table = vec![0.0; tuning.design.table_len()];
        tuning.design.fill(&mut table);
        Self {
            isa: inner.isa(),
            inner,
            tuning,
            table,
            raw: resident::zeros(CHUNK * tuning.input.stride()),
            waiting: tuning.removes_dc.then_some(0),
            dc_removers: vec![DcRemover::default(); tuning.dc_removers()],
            planes: vec![Complex32::ZERO; tuning.input.antennas * tuning.plane_len()],
            clock: Clock::at(tuning.design, 0),
            position: 0,
            ending: None,
        }
    }

    /// The waveform's result, with its position in samples of the input.
    pub(super) fn current(&self) -> Event<'_> {
        let mut event = self.inner.current();
        if let Some(sample) = event.sample_mut() {
            *sample = self.tuning.design.input_at(*sample);
        }
        event
    }

    /// About how many more samples of the input give the waveform so many.
    pub(super) fn inputs_for(&self, outputs: usize) -> usize {
        self.tuning.design.input_at(outputs.saturating_sub(self.clock.ready()) as u64) as usize
    }

    fn is_behind(&self) -> bool {
        self.clock.ready() > 0 || self.ending.is_some()
    }

    /// Gives the waveform as much as it has room for, and says whether that was anything.
    fn pass_on(&mut self) -> Result<bool> {
        let Tuning { design, input: Input { antennas, .. }, .. } = self.tuning;
        let mut moved = false;
        while self.is_behind() {
            let stream = self.inner.stream_mut();
            let room: &mut [Complex32] = bytemuck::cast_slice_mut(match stream.room()? {
                [] => return Ok(moved),
                room => room,
            });
            let count = self.clock.ready().min(room.len() / antennas);
            moved = true;
            if count > 0 {
                let (planes, output) =
                    ((&self.planes[..], antennas), &mut room[..count * antennas]);
                cpu::filter(self.isa, &design, &self.table, planes, self.clock.first, output);
                self.clock.pass(count);
                stream.commit(count)?;
            } else if let Some(ending) = self.ending.take() {
                self.end(ending)?;
            }
        }
        Ok(moved)
    }

    fn end(&mut self, ending: Ending) -> Result<()> {
        let (design, stream) = (self.tuning.design, self.inner.stream_mut());
        let resume_at = match ending {
            Ending::Gap(samples) => self.position.saturating_add(samples),
            Ending::Finish => 0,
        };
        let passed = design.outputs_before(std::mem::replace(&mut self.position, resume_at));
        self.clock = Clock::at(design, resume_at);
        self.waiting = self.tuning.removes_dc.then_some(0);
        if matches!(ending, Ending::Finish) {
            self.dc_removers.fill(DcRemover::default());
        }
        for plane in self.planes.chunks_mut(self.tuning.plane_len()) {
            plane[..design.lead()].fill(Complex32::ZERO);
        }
        match (ending, design.outputs_before(resume_at).saturating_sub(passed)) {
            (Ending::Finish, _) => stream.finish(),
            (Ending::Gap(_), 0) => Ok(()),
            (Ending::Gap(_), lost) => stream.gap(lost),
        }
    }

    /// Moves the first `samples` of `raw` to the planes, without their DC and mixed.
    fn take_in(&mut self, samples: usize) {
        let (Tuning { design, input, .. }, is_start) = (self.tuning, self.waiting.take().is_some());
        let (unused, kept) = (self.clock.forget(), self.clock.held);
        for (antenna, plane) in self.planes.chunks_mut(self.tuning.plane_len()).enumerate() {
            plane.copy_within(unused..unused + kept, 0);
            let new = &mut plane[kept..kept + samples];
            gather(self.isa, input.format, &self.raw, input.antennas, antenna, new);
            match self.dc_removers.get_mut(antenna) {
                Some(remover) if is_start => remover.start(self.isa, new),
                Some(remover) => remover.follow(self.isa, new),
                None => {}
            }
            cpu::mix(self.isa, &design, self.position as u32, new);
        }
        self.clock.held += samples;
        self.position = self.position.saturating_add(samples as u64);
    }

    /// Brings out what the filter holds, with zeros.
    fn flush(&mut self, ending: Ending) -> Result<()> {
        if self.ending.replace(ending).is_none() {
            if let Some(waiting) = self.waiting {
                self.take_in(waiting);
            }
            let zeros = self.clock.held..self.clock.held + self.tuning.design.taps / 2;
            for plane in self.planes.chunks_mut(self.tuning.plane_len()) {
                plane[zeros.clone()].fill(Complex32::ZERO);
            }
            self.clock.held = zeros.end;
        }
        self.pass_on().map(drop)
    }
}

impl WaveformStream for Tuner {
    fn room(&mut self) -> Result<&mut [u8]> {
        self.pass_on()?;
        let taken_bytes = self.waiting.unwrap_or(0) * self.tuning.input.stride();
        Ok(if self.is_behind() { &mut [] } else { &mut self.raw[taken_bytes..] })
    }

    fn commit(&mut self, samples: usize) -> Result<()> {
        let samples = self.waiting.unwrap_or(0) + samples;
        match &mut self.waiting {
            Some(waiting) if samples < dc::BLOCK => *waiting = samples,
            _ => self.take_in(samples),
        }
        self.pass_on().map(drop)
    }

    fn gap(&mut self, samples: u64) -> Result<()> {
        self.flush(Ending::Gap(samples))
    }

    fn finish(&mut self) -> Result<()> {
        self.flush(Ending::Finish)
    }

    fn advance(&mut self, wait: bool) -> Result<bool> {
        loop {
            if self.inner.stream_mut().advance(wait)? {
                return Ok(true);
            }
            if !self.pass_on()? {
                return Ok(false);
            }
        }
    }

    fn lanes(&self) -> &Lanes {
        self.inner.stream().lanes()
    }

    fn lanes_mut(&mut self) -> &mut Lanes {
        self.inner.stream_mut().lanes_mut()
    }
}
