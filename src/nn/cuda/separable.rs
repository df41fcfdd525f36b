//! The launch of nn/separable.cu, for the layers that suit it.

use std::ops::Range;

use super::code::Code;
use super::tiling::SHARED_BYTES_MAX;
use super::window::Input;
use crate::nn::graph::Window;
use crate::pipeline::{Launch, kernel_source};

/// The pixels of a row that four lanes share.
const RUN: usize = 4;
const THREADS: usize = 128;
/// What a patch holds of each pixel: a line of the cache.
const PIXEL_BYTES: usize = 128;
/// The runs that a block has threads for.
const RUNS: usize = THREADS / 4;

pub(super) struct Separable {
    window: Window,
    pub tile_columns: usize,
    column_tiles: usize,
    /// The rows of a tile, and the runs in each.
    tile: [usize; 2],
    stages: usize,
    shared_bytes: usize,
}

impl Separable {
    /// `bands` are the pixels of each launch. With too few, the tiles would not fill the GPU.
    pub(super) fn new(
        input: Input<'_>,
        bands: &[Range<usize>],
        multiprocessors: usize,
    ) -> Option<Self> {
        let (layer, window) = (input.layer, input.layer.window);
        let [down, across] = window.kernel;
        let ends = bands.iter().flat_map(|band| [band.start, band.end]);
        let suits = layer.depthwise.is_some()
            && [window.stride, window.dilation, window.spread] == [[1; 2]; 3]
            && matches!((down, across), (..=7, 1 | 3 | 5 | 7))
            && ends.chain([window.output[1]]).all(|pixel| pixel.is_multiple_of(RUN));
        suits.then_some(())?;

        let patch = |[rows, runs]: [usize; 2]| [rows + down - 1, RUN * runs + across - 1];
        let shapes = (1..=RUNS).map(|runs| [(RUNS / runs).min(window.output[0]), runs]);
        let shapes = shapes.filter(|&tile| PIXEL_BYTES / 16 * patch(tile)[1] <= THREADS);
        // A tile's products take about as long as fetching this many pixels of its patch.
        let cost = |&tile: &[usize; 2]| {
            tiles_in_image(&window, tile).iter().product::<usize>()
                * (400 + patch(tile)[0] * patch(tile)[1])
        };
        let tile = shapes.min_by_key(cost)?;
        let [patch_rows, patch_columns] = patch(tile);

        let column_tiles = layer.columns.div_ceil(128);
        let tile_columns = layer.columns.div_ceil(column_tiles).next_multiple_of(32);
        let channels = input.channels().next_multiple_of(16);
        let weights = 2 * channels.next_multiple_of(32) * tile_columns;
        let filter =
            (channels * (2 * window.taps() + 4) + 4 * tile_columns).next_multiple_of(PIXEL_BYTES);
        let patch_bytes = PIXEL_BYTES * patch_rows * patch_columns;
        let stages = (SHARED_BYTES_MAX.checked_sub(weights + filter)? / patch_bytes).min(3);
        let shared_bytes = weights + filter + stages * patch_bytes;

        let pixels = bands.iter().map(Range::len).max()?;
        let tiled = tiles_in_image(&window, tile).iter().product::<usize>() * RUNS * RUN;
        let fills = 2 * window.output[0] * window.output[1] >= tiled
            && 2 * pixels >= multiprocessors * RUNS * RUN;
        (stages >= 2 && fills).then_some(Self {
            window,
            tile_columns,
            column_tiles,
            tile,
            stages,
            shared_bytes,
        })
    }

    /// The tiles that hold any of `pixels`.
    fn tiles(&self, pixels: &Range<usize>) -> Range<usize> {
        let [down, across] = tiles_in_image(&self.window, self.tile);
        let row_of_tiles = |pixel: usize| {
            let [image, row, _] = self.window.place(pixel);
            image * down + row / self.tile[0]
        };
        row_of_tiles(pixels.start) * across..(row_of_tiles(pixels.end - 1) + 1) * across
    }

    /// Its own macros, and the launch's shape.
    pub(super) fn describe(
        &self,
        code: &Code<'_, '_>,
        pixels: &Range<usize>,
        [filter, packed]: [String; 2],
    ) -> Launch {
        let resident = if self.tile_columns <= 64 && 3 * self.shared_bytes <= 2 * SHARED_BYTES_MAX {
            3
        } else {
            2
        };
        let blocks = (resident * code.gpu().multiprocessors).div_ceil(self.column_tiles);
        let launch = Launch::new(kernel_source!("nn/separable.cu"), "nn_separable");
        launch
            .define("THREADS", THREADS)
            .define("RESIDENT", resident)
            .define("TILE_ROWS", self.tile[0])
            .define("TILE_RUNS", self.tile[1])
            .define("STEP_BYTES", 64)
            .define("STAGES", self.stages)
            .define("SHARED_BYTES", self.shared_bytes)
            .define("FILTER", filter)
            .define("RIGHT_ARRAY", packed)
            .grid([self.tiles(pixels).len().min(blocks), self.column_tiles])
            .block([THREADS])
            .shared_bytes(self.shared_bytes)
    }

    /// Adds its own parameters.
    pub(super) fn pass(&self, launch: Launch, pixels: &Range<usize>) -> Launch {
        let (tiles, needed) = (self.tiles(pixels), self.window.needs(pixels.clone()));
        let width = self.window.input[1];
        let launch = launch.value(tiles.start as u32).value(tiles.end as u32);
        launch.value((needed.start / width) as i32).value(needed.end.div_ceil(width) as i32)
    }
}

/// Down, and across.
fn tiles_in_image(window: &Window, [rows, runs]: [usize; 2]) -> [usize; 2] {
    [window.output[0].div_ceil(rows), window.output[1].div_ceil(RUN * runs)]
}
