//! Channels read from an NPY file, a draw at a time.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use num_complex::Complex32;

use crate::error::{Error, Result, ensure, invalid};
use crate::io::read_array_header;

const TAPS_MAX: u64 = 1024;
const DRAW_BYTES_MAX: u64 = 1 << 24;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Replay {
    file: File,
    path: PathBuf,
    start: u64,
    draws: u64,
    /// The file's receive antennas. Of those and of its transmitters, the first are used.
    rows: usize,
    pub taps: usize,
    value_bytes: usize,
    draw_bytes: usize,
    pub buffer: Vec<u8>,
}

impl Replay {
    pub(super) fn open(path: &Path, antennas: usize, transmitters: usize) -> Result<Self> {
        Self::read_header(path, antennas, transmitters)
            .map_err(|error| invalid!("{}: {error}", path.display()))
    }

    fn read_header(path: &Path, antennas: usize, transmitters: usize) -> Result<Self> {
        let about = std::fs::metadata(path).map_err(|error| invalid!("{error}"))?;
        ensure!(about.is_file(), "channels are replayed from a regular file");
        let file = File::open(path).map_err(|error| invalid!("{error}"))?;
        let (header, start) = read_array_header(&file)?;
        let value_bytes = match header.dtype().descr().as_str() {
            "'<c8'" => 8,
            "'<c16'" => 16,
            other => return Err(invalid!("the array holds {other}: save it as complex64")),
        };
        ensure!(
            header.order() == npyz::Order::C,
            "the array is in Fortran order: save numpy.ascontiguousarray of it"
        );
        let (draws, rx, tx, taps) = match *header.shape() {
            [draws @ 1..=u64::MAX, rx, tx] => (draws, rx, tx, 1),
            [draws @ 1..=u64::MAX, rx, tx, taps @ 1..=TAPS_MAX] => (draws, rx, tx, taps),
            ref shape => {
                return Err(invalid!(
                    "the shape is {shape:?}: save [draws, rx, tx], or [draws, rx, tx, taps] with \
                     at most {TAPS_MAX} taps"
                ));
            }
        };
        ensure!(
            rx >= antennas as u64 && tx >= transmitters as u64,
            "its matrices are {rx} × {tx}, but the link has {antennas} antennas and {transmitters} \
             transmitters"
        );
        let draw_bytes = rx * tx * taps * value_bytes;
        ensure!(draw_bytes <= DRAW_BYTES_MAX, "one draw takes over 16 MiB: save fewer antennas");
        ensure!(
            about.len().saturating_sub(start) / draw_bytes >= draws,
            "the file ends before its {draws} draws do"
        );
        Ok(Self {
            file,
            path: path.into(),
            start,
            draws,
            rows: rx as usize,
            taps: taps as usize,
            value_bytes: value_bytes as usize,
            draw_bytes: draw_bytes as usize,
            buffer: vec![0; BUFFER_BYTES.max(draw_bytes as usize)],
        })
    }

    /// Fills `[draws][antennas][transmitters][taps]`, going round at the end of the file.
    pub(super) fn read(
        &mut self,
        first: u64,
        [antennas, transmitters]: [usize; 2],
        mut out: &mut [Complex32],
    ) -> Result<()> {
        let (row_len, mut draw) = (transmitters * self.taps, first % self.draws);
        while !out.is_empty() {
            let count = (out.len() / (antennas * row_len))
                .min(self.buffer.len() / self.draw_bytes)
                .min((self.draws - draw) as usize);
            let bytes = &mut self.buffer[..count * self.draw_bytes];
            let at = self.start + draw * self.draw_bytes as u64;
            self.file.read_exact_at(bytes, at).map_err(Error::io(&self.path))?;
            for matrix in bytes.chunks_exact(self.draw_bytes) {
                for row in matrix.chunks_exact(self.draw_bytes / self.rows).take(antennas) {
                    let values = out.split_off_mut(..row_len).expect("it holds whole draws");
                    for (value, stored) in values.iter_mut().zip(row.chunks(self.value_bytes)) {
                        *value = decode(stored);
                        ensure!(
                            value.is_finite(),
                            "{}: draw {draw} holds {value}: remove it",
                            self.path.display()
                        );
                    }
                }
                draw = (draw + 1) % self.draws;
            }
        }
        Ok(())
    }
}

fn decode(stored: &[u8]) -> Complex32 {
    if stored.len() == size_of::<Complex32>() {
        return bytemuck::pod_read_unaligned(stored);
    }
    let [re, im]: [f64; 2] = bytemuck::pod_read_unaligned(stored);
    Complex32::new(re as f32, im as f32)
}
