//! The decoder's stages as launches of `kernels/ofdm/burst.cu`.

use num_complex::Complex32;

use super::buffers::{Buffers, Pairs, Report, Shape, Track, Window};
use super::steps::{Pass, Steps};
use crate::ops::fft::{Direction, Fft, Scaling};
use crate::ops::search::Search;
use crate::pipeline::{Launch, Planner, Stage, kernel_source};

/// The threads in a block of every kernel but the tracker, whose block is one warp.
const THREADS: usize = 128;
const WARP: usize = 32;
/// The symbols that one thread of the detector takes, after it has made its filter.
const SYMBOLS_A_THREAD: usize = 4;
/// The threads that share out the windows of one tone, to refine its channel.
const THREADS_A_TONE: usize = 8;

pub(super) struct Kernels {
    pub shape: Shape,
    pub buffers: Buffers,
}

impl Kernels {
    /// Enough blocks along the first axis for `threads`, and `rows` along the second.
    fn launch(&self, entry: &'static str, threads: usize, rows: usize) -> Launch {
        self.kernel(entry, None).grid([threads.div_ceil(THREADS), rows]).block([THREADS])
    }

    fn kernel(&self, entry: &'static str, search: Option<Search>) -> Launch {
        let shape = &self.shape;
        let sizes = [
            ("ANTENNAS", shape.antennas),
            ("STREAMS", shape.streams),
            ("REPEATS", shape.repeats),
            ("SYMBOLS", shape.symbols),
            ("FFT_SIZE", shape.fft_size),
            ("PREFIX", shape.cyclic_prefix),
            ("SAMPLES", shape.samples),
            ("DATA_TONES", shape.data_tones),
            ("USED_TONES", shape.used_tones),
            ("TONES", shape.tones),
            ("USES_CENTRE", shape.uses_centre.into()),
            ("POINT_BITS", shape.modulation.bits()),
            ("SYMBOLS_A_THREAD", SYMBOLS_A_THREAD),
            ("THREADS_A_TONE", THREADS_A_TONE),
        ];
        let launch = Launch::new(kernel_source!("ofdm/burst.cu"), entry)
            .declare::<Window>()
            .declare::<Pairs>()
            .declare::<Track>()
            .declare::<Report>();
        let launch =
            sizes.into_iter().fold(launch, |launch, (name, size)| launch.define(name, size));
        Search::define_if_any(search, launch, shape.streams)
    }
}

impl Steps for Kernels {
    fn acquire(&self, planner: &mut Planner) {
        let Buffers { samples, windows, pairs, received, tones, channel, noise, .. } = self.buffers;
        let (shape, antennas) = (&self.shape, self.shape.antennas);
        let offset = self.launch("burst_offset", THREADS, antennas).reads(samples).reads(windows);
        let stage = Stage::new("frequency offset").cost(2 * samples.len(), 2 * samples.len());
        planner.stage(stage.cuda(offset.writes(pairs)));

        let fft = Fft::new(shape.fft_size)
            .with_batch(antennas * shape.windows())
            .with_scaling(Scaling::None);
        let spectra = planner.scratch_buf::<Complex32>("spectra", fft.values());
        let cut = self.launch("burst_cut", shape.windows() * shape.fft_size, antennas);
        let cut = cut.reads(samples).reads(windows).reads(pairs).writes(spectra);
        planner.stage(
            Stage::new("cut windows").cost(12 * spectra.len(), 16 * spectra.len()).cuda(cut),
        );
        fft.add_to(planner, spectra, Direction::Forward);

        let train = self.launch("burst_train", shape.windows() * shape.tones, antennas);
        let train = train.reads(spectra).reads(tones.bins).reads(tones.training).reads(pairs);
        let stage =
            Stage::new("train").cost(8 * shape.repeats * channel.len(), 16 * received.len());
        planner.stage(stage.cuda(train.writes(received).writes(channel).writes(noise)));
    }

    fn detect(&self, planner: &mut Planner) {
        let Buffers { received, channel, noise, precision, symbols, .. } = self.buffers;
        let threads = self.shape.symbols.div_ceil(SYMBOLS_A_THREAD) * self.shape.tones;
        let launch =
            self.launch("burst_detect", threads, 1).reads(received).reads(channel).reads(noise);
        let launch = launch.writes(precision).writes(symbols).value(self.shape.detector as i32);
        let (flops, bytes) = self.shape.matrix_cost(1);
        planner.stage(Stage::new("detect").cost(flops, bytes).cuda(launch));
    }

    fn track(&self, planner: &mut Planner, pass: Pass) {
        let Buffers { symbols, decisions, precision, tracks, tones, .. } = self.buffers;
        let launch = |entry, blocks| {
            let launch = self.launch(entry, 0, 0).grid([blocks, self.shape.streams]).block([WARP]);
            launch.reads(tones.pilots).reads(tones.tilts).reads(precision).writes(symbols)
        };
        let mut stage = Stage::new("track").cost(100 * symbols.len(), 24 * symbols.len());
        if pass == Pass::First {
            stage = stage.cuda(launch("burst_follow", 1).writes(tracks));
        }
        let settle = launch("burst_settle", self.shape.symbols).writes(decisions).writes(tracks);
        planner.stage(stage.cuda(settle.value(i32::from(pass == Pass::Later))));
    }

    fn refine(&self, planner: &mut Planner) {
        let Buffers { received, decisions, tones, channel, noise, .. } = self.buffers;
        let launch =
            self.launch("burst_refine", self.shape.tones * THREADS_A_TONE, self.shape.antennas);
        let launch = launch.reads(received).reads(decisions).reads(tones.training);
        let (flops, bytes) = self.shape.matrix_cost(2);
        planner.stage(
            Stage::new("refine").cost(flops, bytes).cuda(launch.writes(channel).writes(noise)),
        );
    }

    fn conclude(&self, planner: &mut Planner) {
        let Buffers { received, channel, noise, tracks, tones, searched, .. } = self.buffers;
        if let Some(search) = self.shape.search {
            let threads = search.threads(self.shape.streams);
            let launch = self.kernel("burst_search", Some(search));
            let launch =
                launch.grid([(self.shape.symbols * self.shape.data_tones).div_ceil(threads)]);
            let launch = launch.block([threads]).reads(received).reads(channel).reads(noise);
            let launch = launch.reads(tracks).reads(tones.tilts).writes(searched);
            let (flops, bytes) = self.shape.matrix_cost(self.shape.streams);
            planner.stage(Stage::new("search").cost(flops, bytes).cuda(launch));
        }

        let Buffers { symbols, precision, payload, symbols_out, llrs_out, .. } = self.buffers;
        let demap =
            self.launch("burst_demap", self.shape.points(), 1).reads(symbols).reads(precision);
        let demap = demap
            .reads(searched)
            .value(searched.len() as u32)
            .writes(payload)
            .writes(symbols_out)
            .writes(llrs_out)
            .reads(self.buffers.skips_symbols);
        let demap = demap.value(symbols_out.len() as u32).value(llrs_out.len() as u32);
        let bytes = 8 * symbols.len() + 4 * llrs_out.len();
        planner.stage(Stage::new("demap").cost(6 * self.shape.bits(), bytes).cuda(demap));

        let Buffers { pairs, channel, noise, tracks, report, channel_out, .. } = self.buffers;
        let launch =
            self.launch("burst_report", THREADS, 1).reads(pairs).reads(channel).reads(noise);
        let launch =
            launch.reads(tracks).writes(report).writes(channel_out).value(channel_out.len() as u32);
        planner.stage(Stage::new("report").cost(4 * channel.len(), 8 * channel.len()).cuda(launch));
    }
}

#[cfg(test)]
mod tests {
    use crate::pipeline::compile_checks::compile_for_jetsons;
    use crate::{Config, Receiver};

    #[test]
    fn kernels_compile() {
        let example = include_str!("../../../examples/ofdm.toml");
        let text = format!("input.antennas = 8\ndetector.kind = 'kbest'\n{example}");
        let config: Config = text.parse().unwrap();
        compile_for_jetsons(|target| Receiver::plan(&config, target));
    }
}
