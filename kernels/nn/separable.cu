// A depthwise convolution with a stride of 1, and the 1 x 1 convolution behind it on the tensor cores
// of compute capability 8.0 and later. The first leaves its results in the registers that the second
// takes them from.
//
// Four lanes share a run of four pixels in a row. A tile is TILE_ROWS by TILE_RUNS of those, and its
// patch is the input under it, which arrives 64 channels at a time. A block keeps all weights in
// shared memory, and takes one tile after another.
//
//   FILTER  the depthwise weights, as nn/window.cuh describes them
#include "nn/factor.cuh"
#include "nn/window.cuh"

typedef Shape::Rows Down;
typedef Shape::Columns Across;
typedef Factor<TILE_COLUMNS, false, false, Copied<false>> Weights;

enum { slices = (CHANNELS + 15) / 16, panels = (slices + 1) / 2, steps = (slices + 3) / 4, padded_channels = 16 * slices };
enum { patch_rows = TILE_ROWS + Down::kernel - 1, patch_columns = 4 * TILE_RUNS + Across::kernel - 1 };
enum { tiles_down = (Down::output + TILE_ROWS - 1) / TILE_ROWS, tiles_across = (Across::output / 4 + TILE_RUNS - 1) / TILE_RUNS };

// One tap of the filter for a lane's four channels of a slice: two of its first eight, and two of the others.
typedef Pack<unsigned, 2> LaneTap;

enum { taps_at = panels * Weights::bytes, biases_at = taps_at + 2 * Shape::taps * padded_channels };
enum { starts_at = biases_at + 4 * padded_channels, patches_at = (starts_at + 4 * TILE_COLUMNS + 127) / 128 * 128 };
enum { patch_bytes = 128 * patch_columns * patch_rows };
static_assert(patches_at + STAGES * patch_bytes == SHARED_BYTES, "the planner lays shared memory out alike");

// A pixel of a patch fills all banks, and its chunks are shuffled by the number of its run. The same
// chunk of eight runs is then in different banks.
INLINE unsigned patch_place(unsigned row, unsigned column, unsigned chunk) {
    return 128 * (row * patch_columns + column) + 16 * (chunk ^ (row * TILE_RUNS + column / 4) % 8);
}

// The run that this lane points `load_matrices` at.
struct Pointed {
    unsigned number, first_pixel;

    // The slice of a pixel that is `row` and `column` from the run's first. This lane's matrix is
    // some `pixels` and `chunks` further on, within four columns.
    INLINE unsigned place(unsigned patch, int row, int column, int slice, unsigned pixels, unsigned chunks) const {
        const unsigned shuffled = chunks ^ (number + row * TILE_RUNS + column / 4) % 8;
        return ((patch + first_pixel + 128 * pixels + 16 * shuffled) ^ 32 * slice) + 128 * (row * patch_columns + column);
    }
};

// The first pixel of a tile. Tiles are counted along rows, and then down each image.
struct Corner {
    int image, row, column;
    INLINE Corner(unsigned tile)
        : image(tile / tiles_across / tiles_down), row(tile / tiles_across % tiles_down * TILE_ROWS), column(tile % tiles_across * 4 * TILE_RUNS) {}
};

// A thread brings one chunk of one column of a patch, in every `rows_at_once`th row.
enum { rows_by_threads = THREADS / (8 * patch_columns) };
enum { rows_at_once = rows_by_threads < +patch_rows ? +rows_by_threads : +patch_rows, whole_turns = patch_rows / rows_at_once };

// Where that column is in the input, in the form that `gather` takes.
struct Column {
    int origin, image, top, column;
    // The rows that are not padding.
    int first_row, rows;

    INLINE bool is_inside(int turn, Tap) const { return unsigned(top + turn * rows_at_once - first_row) < unsigned(rows); }

    template <class S>
    INLINE int place(int turn, Tap, int channel) const {
        return image * S::image + (top + turn * rows_at_once) * S::row + column * S::column + channel * S::channel - origin;
    }

    // The first turn goes to `row` of the patch.
    template <int TURNS>
    INLINE void bring(unsigned patch, unsigned row, unsigned patch_column, unsigned chunk, int channel, unsigned& found, ARRAYS) const {
        Column at = *this;
        at.top += row;
        const int tap = 0;
        Prompt chunks[TURNS] = {};
        EACH(n, TURNS) chunks[n].offset = patch + patch_place(row + n * rows_at_once, patch_column, chunk);
        GATHER
        EACH(n, TURNS) found |= chunks[n].found;
    }
};

// Brings the patches of a block's tiles, one step after another.
struct Patches {
    unsigned end_tile, stage;
    // The rows of the input that are stored, counted over all images; and where they start.
    int first_line, end_line, origin;

    // The steps count on from those of `tile` into the block's later tiles.
    INLINE void fetch(unsigned tile, unsigned step, unsigned& found, ARRAYS) {
        tile += step / steps * gridDim.x, step %= steps;
        // No tile's number reaches 2^31. This keeps the compiler from holding every turn's place in registers.
        const unsigned thread = threadIdx.x + (tile >> 31), row = thread / 8 / patch_columns, column = thread / 8 % patch_columns;
        const int channel = 64 * step + thread % 8 * 8;
        if (tile < end_tile && row < rows_at_once && channel < padded_channels) {
            const Corner corner(tile);
            Column at = {origin, corner.image, corner.row - Down::pad, corner.column + int(column) - Across::pad};
            at.first_row = max(first_line - at.image * Down::input, 0);
            at.rows = max(min(end_line - at.image * Down::input, int(Down::input)) - at.first_row, 0);
            if (channel >= CHANNELS || unsigned(at.column) >= Across::input) at.rows = 0;
            const unsigned patch = patches_at + stage * patch_bytes, last_row = row + whole_turns * rows_at_once;
            at.bring<whole_turns>(patch, row, column, thread % 8, channel, found, ARRAY_NAMES);
            // Two copies of one group must not go to the same place, so no thread repeats a row instead.
            if (patch_rows % rows_at_once && last_row < patch_rows) at.bring<1>(patch, last_row, column, thread % 8, channel, found, ARRAY_NAMES);
        }
        end_copy_group();
        stage = stage + 1 == STAGES ? 0 : stage + 1;
    }
};

INLINE void fetch_weights(unsigned first_column, ARRAYS) {
    Weights weights;
#pragma unroll 1
    for (int panel = 0; panel < panels; panel++) {
        weights.aim_at(panel * Weights::bytes);
        weights.read<Packed>(RIGHT_ARRAY, 0, first_column, 32 * panel);
    }
}

// The depthwise sums of two channels. A bf16 has too few digits for sums in its own type.
template <class Half> struct PairOfSums;

template <> struct PairOfSums<F16> {
    unsigned word;
    static INLINE PairOfSums of(float first, float second) { return {paired(F16(), first, second)}; }
    INLINE void add(unsigned x, unsigned weights) { asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(word) : "r"(x), "r"(weights)); }
    INLINE unsigned result() const { return Pairs<F16>::limited(word, FILTER_CLAMP); }
};

template <> struct alignas(8) PairOfSums<Bf16> {
    float first, second;
    static INLINE PairOfSums of(float first, float second) { return {first, second}; }
    INLINE void add(unsigned x, unsigned weights) {
        first = fmaf(__uint_as_float(x << 16), __uint_as_float(weights << 16), first);
        second = fmaf(__uint_as_float(x & 0xffff0000), __uint_as_float(weights & 0xffff0000), second);
    }
    INLINE unsigned result() const { return Pairs<Bf16>::rounded(first, second, FILTER_CLAMP); }
};

typedef PairOfSums<FACTOR> Filtered;

INLINE void fetch_filter(unsigned& found, ARRAYS) {
    for (unsigned pair = threadIdx.x; pair < padded_channels / 2; pair += THREADS) {
        const auto two = [=](int tap) { return 2 * pair < CHANNELS ? load_run<2>(FILTER + tap * CHANNELS + 2 * pair) : Pack<float, 2>(); };
        EACH(tap, Shape::taps) {
            Vectors<FACTOR, 2> word;
            narrow_run(word, two(tap).at, found);
            shared_at<LaneTap>(taps_at)[tap * padded_channels / 4 + pair / 8 * 4 + pair % 4].at[pair / 4 % 2] = word.at[0];
        }
        const Pack<float, 2> biases = two(Shape::taps);
        shared_at<Filtered>(biases_at)[pair] = Filtered::of(biases.at[0], biases.at[1]);
    }
}

// The depthwise results of one slice of 16 channels, as the dense part's left factor, whose tile `u`
// has a run's pixels `u` and `u + 2`.
INLINE void filter_slice(unsigned (&left)[2][4], const Pointed& run, unsigned patch, int slice, unsigned first_channel, unsigned& largest) {
    const unsigned lane = threadIdx.x % 32, pair = first_channel / 2 + lane % 4;
    Filtered sums[2][4];
    EACH(half, 2) EACH(pixel, 4) sums[half][pixel] = shared_at<Filtered>(biases_at)[pair + 4 * half];
    EACH(row, Down::kernel) {
        unsigned pixels[2][Across::kernel + 3], words[4];
        EACH(two, (Across::kernel + 3) / 2) {
            load_matrices<false>(words, run.place(patch, row, 2 * two, slice, lane / 8 % 2, lane / 16));
            EACH(m, 4) pixels[m / 2][2 * two + m % 2] = words[m];
        }
        EACH(across, Across::kernel) {
            const LaneTap tap = shared_at<LaneTap>(taps_at)[((row * Across::kernel + across) * padded_channels + first_channel) / 4 + lane % 4];
            EACH(half, 2) EACH(pixel, 4) sums[half][pixel].add(pixels[half][pixel + across], tap.at[half]);
        }
    }
    EACH(u, 2) EACH(word, 4) Pairs<FACTOR>::note(largest, left[u][word] = sums[word / 2][u + word % 2 * 2].result());
}

struct Rows {
    unsigned first;
    INLINE unsigned pixel(int tile, int half) const { return first + tile + 2 * half; }
    INLINE bool is_stored(int, int) const { return true; }
    INLINE bool is_computed(int, int) const { return true; }
};

// Unrolled loops have their addresses as constants, and let one slice load while another multiplies.
// That takes registers, which a large filter or a wide tile does not leave.
enum { is_small = Shape::taps <= 9 && steps <= 2 };
enum { unrolled_steps = is_small ? steps : 1, unrolled_slices = is_small && TILE_COLUMNS <= 64 ? 4 : 1 };

// Computes pixels `first` to `end`, which are whole runs and lie in tiles `first_tile` to `end_tile`.
// The origins are where the stored bands start, in elements. The grid's second axis is column tiles.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
nn_separable(OUTPUT* __restrict__ output, unsigned first, unsigned end, int input_origin, int output_origin,
             unsigned first_tile, unsigned end_tile, int first_line, int end_line, ARRAYS) {
    const unsigned first_column = PACKED_COLUMNS == TILE_COLUMNS ? 0 : blockIdx.y * TILE_COLUMNS;
    unsigned found = 0;
    fetch_weights(first_column, ARRAY_NAMES);
    Patches patches = {end_tile, 0, first_line, end_line, input_origin};
#pragma unroll 1
    for (int ahead = 0; ahead < STAGES - 1; ahead++) patches.fetch(first_tile + blockIdx.x, ahead, found, ARRAY_NAMES);
    if (threadIdx.x < TILE_COLUMNS) shared_at<float>(starts_at)[threadIdx.x] = STARTS[first_column + threadIdx.x];
    fetch_filter(found, ARRAY_NAMES);
    __syncthreads();

    // Runs past the tile's last one repeat an earlier one.
    const unsigned first_run = threadIdx.x / 32 * 8, own_run = first_run + threadIdx.x % 32 / 4;
    unsigned pointed = first_run + threadIdx.x % 8;
    if (pointed >= TILE_ROWS * TILE_RUNS) pointed = pointed % 8 % (TILE_ROWS * TILE_RUNS);
    const Pointed run = {pointed, 128 * (pointed / TILE_RUNS * patch_columns + pointed % TILE_RUNS * 4)};
    const unsigned weights_corner = Weights::corner(0);

    unsigned stage = 0;
#pragma unroll 1
    for (unsigned tile = first_tile + blockIdx.x; tile < end_tile; tile += gridDim.x) {
        Sums<2, TILE_COLUMNS / 8> sums;
        sums.start(shared_at<float>(starts_at), false);
        unsigned largest = 0;
#pragma unroll unrolled_steps
        for (int step = 0; step < steps; step++) {
            await_copies<STAGES - 2>();
            patches.fetch(tile, step + STAGES - 1, found, ARRAY_NAMES);
#pragma unroll unrolled_slices
            for (int slice = 0; slice < (slices % 4 == 0 ? 4 : min(4, slices - 4 * step)); slice++) {
                unsigned left[2][4], right[4];
                filter_slice(left, run, patches_at + stage * patch_bytes, slice, 64 * step + 16 * slice, largest);
                EACH(pair, TILE_COLUMNS / 16) {
                    Weights::load(right, weights_corner + (2 * step + slice / 2) * Weights::bytes, pair, slice % 2);
                    sums.add(pair, left, right);
                }
            }
            stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
        const Corner corner(tile);
        const unsigned row = corner.row + own_run / TILE_RUNS, column = corner.column + own_run % TILE_RUNS * 4;
        const Rows rows = {(corner.image * Down::output + row) * Across::output + column};
        if (own_run < TILE_ROWS * TILE_RUNS && row < Down::output && column < Across::output && rows.first >= first && rows.first < end) {
            if (Pairs<FACTOR>::has_infinity(largest)) found = FAULT_OVERFLOW;
            sums.finish(output - output_origin, rows, 0, first_column, found, ARRAY_NAMES);
        }
    }
    if (found) *fault = found;
}
