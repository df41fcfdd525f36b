//! rustfft, with its scratch in the arena and its tables on the sheet.

use std::sync::{Arc, OnceLock};

use num_complex::Complex32;

use super::{Direction, Fft, is_smooth};
use crate::device::cpu::{DisjointSlice, Isa, with_simd};
use crate::error::{Error, Result};
use crate::memory::Known;
use crate::pipeline::{Buf, Planner, Scope, Stage};

/// Columns are transformed this many at a time: two cache lines of each row.
const TILE: usize = 16;
/// About this many values go to a thread at a time.
const TASK_LEN: usize = 8192;

/// One length and direction, before its tables exist. For stages that fuse an FFT with other work.
#[derive(Clone, Debug)]
pub(crate) struct RowPlan {
    len: usize,
    direction: Direction,
    built: Arc<OnceLock<RowFft>>,
}

impl RowPlan {
    /// Puts the tables on the sheet. Clones share them.
    pub(crate) fn new(planner: &mut Planner, len: usize, direction: Direction) -> Self {
        if !planner.is_cuda() {
            let values = len.saturating_mul(if is_smooth(len) { 3 } else { 24 });
            planner.account("FFT tables", values.saturating_mul(8).max(4096), Known::Bounded);
        }
        Self { len, direction, built: Arc::default() }
    }

    /// The scratch that one thread needs, whichever algorithm this processor gets.
    pub(crate) const fn scratch_len(len: usize) -> usize {
        len.saturating_mul(if is_smooth(len) { 2 } else { 10 }).saturating_add(64)
    }

    /// Makes the tables. Call it at bind.
    pub(crate) fn build(&self) -> Result<RowFft> {
        let fft = self.built.get_or_init(|| RowFft::new(self.len, self.direction));
        let (asked, planned) = (fft.scratch_len(), Self::scratch_len(self.len));
        if asked > planned {
            return Err(Error::Device(format!(
                "a {}-point FFT asks for {asked} values of scratch, but {planned} were planned: \
                 use a size whose prime factors are 2, 3, 5 and 7",
                self.len
            )));
        }
        Ok(fft.clone())
    }
}

/// Unscaled transforms of one length.
#[derive(Clone)]
pub(crate) struct RowFft(Arc<dyn rustfft::Fft<f32>>);

impl RowFft {
    /// The caller accounts for its tables.
    pub(crate) fn new(len: usize, direction: Direction) -> Self {
        let direction = match direction {
            Direction::Forward => rustfft::FftDirection::Forward,
            Direction::Inverse => rustfft::FftDirection::Inverse,
        };
        Self(rustfft::FftPlanner::new().plan_fft(len, direction))
    }

    pub(crate) fn scratch_len(&self) -> usize {
        self.0.get_inplace_scratch_len()
    }

    /// Transforms each of the whole rows in `rows`.
    pub(crate) fn run(&self, rows: &mut [Complex32], scratch: &mut [Complex32]) {
        self.0.process_with_scratch(rows, scratch);
    }
}

impl std::fmt::Debug for RowFft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "RowFft({})", self.0.len())
    }
}

/// Padded, so that the columns of a tile do not all fall in one cache set.
const fn tile_pitch(rows: usize) -> usize {
    rows.saturating_add(8)
}

/// One thread's share: a tile of columns, then rustfft's scratch.
pub(super) const fn scratch_len(fft: &Fft) -> usize {
    let along_rows = RowPlan::scratch_len(fft.columns);
    let tile = tile_pitch(fft.rows).saturating_mul(TILE);
    let along_columns = tile.saturating_add(RowPlan::scratch_len(fft.rows));
    if fft.rows == 1 || along_rows > along_columns { along_rows } else { along_columns }
}

/// The inverse is the forward transform read backwards, so it needs no tables of its own.
pub(super) fn stages(
    fft: Fft,
    planner: &mut Planner,
    data: Buf<Complex32>,
) -> impl Fn(Direction) -> Stage + use<> {
    let scratch = planner.scratch_buf("FFT scratch", scratch_len(&fft) * planner.threads());
    let along_rows = RowPlan::new(planner, fft.columns, Direction::Forward);
    let along_columns = if fft.rows == 1 || fft.rows == fft.columns {
        along_rows.clone()
    } else {
        RowPlan::new(planner, fft.rows, Direction::Forward)
    };
    move |direction| {
        let plans = (along_rows.clone(), along_columns.clone());
        let prepare = move || Ok((plans.0.build()?, plans.1.build()?));
        fft.bare_stage().writes(data).writes(scratch).cpu_with(prepare, move |ffts, scope| {
            let (data, scratch) = (scope.write(data), scope.write(scratch));
            transform_rows(&fft, direction, &ffts.0, scope, data, scratch);
            if fft.rows > 1 {
                transform_columns(&fft, direction, &ffts.1, scope, data, scratch);
            }
        })
    }
}

fn transform_rows(
    fft: &Fft,
    direction: Direction,
    rows: &RowFft,
    scope: &Scope<'_>,
    data: &mut [Complex32],
    scratch: &mut [Complex32],
) {
    let (isa, factor) = (scope.isa(), fft.factor(direction));
    let tasks = data.chunks_mut(TASK_LEN.div_ceil(fft.columns) * fft.columns);
    scope.for_each_with(scratch.chunks_exact_mut(scratch_len(fft)), tasks, |scratch, task| {
        rows.run(task, scratch);
        finish_rows(isa, task, fft.columns, direction, factor);
    });
}

pub(super) fn finish_rows(
    isa: Isa,
    rows: &mut [Complex32],
    len: usize,
    direction: Direction,
    factor: f32,
) {
    with_simd!(isa, _simd => {
        if direction == Direction::Inverse {
            for row in rows.chunks_exact_mut(len) {
                bytemuck::cast_slice_mut::<_, [f32; 2]>(&mut row[1..]).reverse();
            }
        }
        if factor != 1.0 {
            for part in bytemuck::cast_slice_mut::<_, f32>(rows) {
                *part *= factor;
            }
        }
    });
}

fn transform_columns(
    fft: &Fft,
    direction: Direction,
    columns: &RowFft,
    scope: &Scope<'_>,
    data: &mut [Complex32],
    scratch: &mut [Complex32],
) {
    let data = DisjointSlice::new(data);
    let (tiles, pitch) = (fft.columns.div_ceil(TILE), tile_pitch(fft.rows));
    let states = scratch.chunks_exact_mut(scratch_len(fft));
    scope.for_each_with(states, 0..fft.batch * tiles, |scratch, task| {
        let first = task % tiles * TILE;
        let width = TILE.min(fft.columns - first);
        let corner = task / tiles * fft.points() + first;
        // SAFETY: no other task has these columns of this transform.
        let part = |row: usize| unsafe { data.part(corner + row * fft.columns, width) };
        let (tile, scratch) = scratch.split_at_mut(TILE * pitch);
        for row in 0..fft.rows {
            for (column, value) in tile.chunks_exact_mut(pitch).zip(part(row)) {
                column[row] = *value;
            }
        }
        for column in tile.chunks_exact_mut(pitch).take(width) {
            columns.run(&mut column[..fft.rows], scratch);
        }
        for row in 0..fft.rows {
            let bin = if direction == Direction::Inverse && row > 0 { fft.rows - row } else { row };
            for (column, value) in tile.chunks_exact(pitch).zip(part(row)) {
                *value = column[bin];
            }
        }
    });
}
