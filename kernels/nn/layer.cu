// A matrix product or a convolution, with a depthwise convolution before and a formula behind.
//
// A block has a tile of TILE_PIXELS by TILE_COLUMNS. It gathers STEP of each pixel's DEPTH values
// into shared memory at a time, so no unfolded input is ever stored.
//
//   DEPTH         taps times CHANNELS
//   PACKED_DEPTH  that rounded up to 32, as the packed weights have it
//   TENSOR        the architecture whose tensor instructions are used: 700, 750 or 800; or 0 for none
//   WEIGHT        without them, the weight at `group`, `k` and `column`
#include "nn/window.cuh"

#define THREADS (4 * TILE_PIXELS)
// An older toolkit compiles for an older architecture than the GPU's.
#define QUADS (TENSOR < 750 || __CUDA_ARCH__ < 750)
#define SHORT_SUMS (TENSOR < 800 || __CUDA_ARCH__ < 800)

#if TENSOR
typedef FACTOR Gathered;
// Rows 64 bytes out of step, so that two of them fill the banks.
#define GATHERED_STRIDE (STEP == 32 ? STEP : STEP + 32)
#else
typedef float Gathered;
#define GATHERED_STRIDE (STEP + 4)
#endif

union alignas(16) Shared {
    struct {
        Gathered input[TILE_PIXELS][GATHERED_STRIDE];
        float weights[TENSOR ? 1 : STEP][TILE_COLUMNS];
    } factors;
    float sums[TILE_PIXELS][TILE_COLUMNS + 8];
};

#if TENSOR
// A warp has 32 pixels by a quarter of the columns. Weights are [depth / 32][columns][32].
struct Sums {
    enum { tiles = TILE_COLUMNS / 32 };
    float at[tiles][8];

    static INLINE int first_pixel() { return threadIdx.x / 128 * 32; }
    static INLINE int first_column() { return threadIdx.x / 32 % 4 * 8 * tiles; }
    static INLINE uint2 low(uint4 words) { return make_uint2(words.x, words.y); }
    static INLINE uint2 high(uint4 words) { return make_uint2(words.z, words.w); }

    static INLINE void add_16x8(float* sums, uint2 upper, uint2 lower, uint2 column) {
#if SHORT_SUMS
        mma_16x8x8(sums, upper.x, lower.x, column.x);
        mma_16x8x8(sums, upper.y, lower.y, column.y);
#else
        mma_16x8x16<IS_BF16>(sums, upper, lower, column);
#endif
    }

    // The order of a sum's terms is free, so a lane takes eight in a row from both factors.
    INLINE void add(const Shared& shared, int k, const FACTOR* weights) {
        const int lane = threadIdx.x % 32;
        const uint4* columns = reinterpret_cast<const uint4*>(weights) + 4 * first_column();
#if QUADS
        const int own = lane % 4 + lane / 16 * 4;
        const Gathered* input = &shared.factors.input[first_pixel() + lane / 4 % 4 * 8 + own][k];
        EACH(part, 4) {
            const uint4 row = reinterpret_cast<const uint4*>(input)[part];
            EACH(tile, tiles) {
                const uint4 column = __ldg(columns + 4 * (8 * tile + own) + part);
                mma_8x8(at[tile], low(row), low(column));
                mma_8x8(at[tile], high(row), high(column));
            }
        }
#else
        uint4 rows[4];
        EACH(r, 4) {
            const Gathered* input = &shared.factors.input[first_pixel() + 8 * r + lane / 4][k];
            rows[r] = reinterpret_cast<const uint4*>(input)[lane % 4];
        }
        EACH(tile, tiles) {
            const uint4 column = __ldg(columns + 32 * tile + lane);
            EACH(half, 2) {
                const uint4 upper = rows[2 * half], lower = rows[2 * half + 1];
                add_16x8(at[tile] + 4 * half, low(upper), low(lower), low(column));
                add_16x8(at[tile] + 4 * half, high(upper), high(lower), high(column));
            }
        }
#endif
    }

    INLINE void spill(Shared& shared) const {
        const int lane = threadIdx.x % 32;
        EACH(tile, tiles) EACH(pair, 4) {
#if QUADS
            const int row = lane / 4 % 4 * 8 + lane / 16 * 4 + pair % 2 * 2 + lane % 2;
            const int column = pair / 2 * 4 + (lane & 2);
#else
            const int row = 8 * pair + lane / 4, column = lane % 4 * 2;
#endif
            float* to = &shared.sums[first_pixel() + row][first_column() + 8 * tile + column];
            *reinterpret_cast<float2*>(to) = make_float2(at[tile][2 * pair], at[tile][2 * pair + 1]);
        }
    }
};
#else
// A thread has four pixels by a sixteenth of the columns, in runs of up to four.
struct Sums {
    enum { run = TILE_COLUMNS == 32 ? 2 : 4, runs = TILE_COLUMNS / 16 / run };
    typedef Pack<float, run> Run;
    Run at[4][runs];

    static INLINE int pixel(int r) { return threadIdx.x / 16 * 4 + r; }
    static INLINE int column(int j) { return (16 * j + threadIdx.x % 16) * run; }

    // Eight terms of each sum.
    INLINE void add(const Shared& shared, int first) {
        EACH(part, 2) {
            const int k = first + 4 * part;
            Pack<float, 4> rows[4];
            EACH(r, 4) rows[r] = *reinterpret_cast<const Pack<float, 4>*>(&shared.factors.input[pixel(r)][k]);
            EACH(t, 4) EACH(j, runs) {
                const Run w = *reinterpret_cast<const Run*>(&shared.factors.weights[k + t][column(j)]);
                EACH(r, 4) EACH(c, run) at[r][j].at[c] = fmaf(rows[r].at[t], w.at[c], at[r][j].at[c]);
            }
        }
    }

    INLINE void spill(Shared& shared) const {
        EACH(r, 4) EACH(j, runs) *reinterpret_cast<Run*>(&shared.sums[pixel(r)][column(j)]) = at[r][j];
    }
};
#endif

// Computes pixels `first` to `end` of each group. The origins are where the stored bands start, in
// elements. The grid is pixel tiles by column tiles by groups, flattened.
extern "C" __global__ void __launch_bounds__(THREADS)
nn_layer(OUTPUT* __restrict__ output, unsigned first, unsigned end, int input_origin,
         int output_origin, const FACTOR* __restrict__ weights, const float* __restrict__ bias,
         ARRAYS) {
    __shared__ Shared shared;
    const unsigned column_tiles = PACKED_COLUMNS / TILE_COLUMNS;
    const unsigned pixel_tiles = (end - first + TILE_PIXELS - 1) / TILE_PIXELS;
    const int first_column = blockIdx.x % column_tiles * TILE_COLUMNS;
    const unsigned first_pixel = first + blockIdx.x / column_tiles % pixel_tiles * TILE_PIXELS;
    const int group = blockIdx.x / column_tiles / pixel_tiles;

    // A thread gathers the same eight values of each of its pixels.
    enum { own_pixels = STEP / 32, sharers = STEP / 8 };
    const int own_first = threadIdx.x / sharers * own_pixels, own_k = threadIdx.x % sharers * 8;
    Pixels<own_pixels> at = {group, input_origin};
    EACH(n, own_pixels) at.set(n, min(first_pixel + own_first + n, end - 1));

    unsigned found = 0;
    Sums sums = {};
#pragma unroll 1
    for (int done = 0; done < DEPTH; done += STEP) {
        float values[own_pixels][8] = {};
        const int tap = (done + own_k) / CHANNELS, channel = (done + own_k) % CHANNELS;
        if (done + own_k < DEPTH) { GATHER }
        EACH(n, own_pixels) {
            Pack<Gathered, 8> pack;
            EACH(c, 8) narrow(pack.at[c], values[n][c], found);
            *reinterpret_cast<Pack<Gathered, 8>*>(&shared.factors.input[own_first + n][own_k]) = pack;
        }
#if TENSOR
        __syncthreads();
        EACH(part, STEP / 32) if (PACKED_DEPTH % STEP == 0 || done + 32 * part < PACKED_DEPTH) {
            const int row = group * PACKED_DEPTH + done + 32 * part;
            sums.add(shared, 32 * part, weights + size_t(row) * PACKED_COLUMNS + 32 * first_column);
        }
#else
        EACH(part, STEP * TILE_COLUMNS / THREADS) {
            const int row = (part * THREADS + threadIdx.x) / TILE_COLUMNS;
            const int k = done + row, column = first_column + threadIdx.x % TILE_COLUMNS;
            shared.factors.weights[row][threadIdx.x % TILE_COLUMNS] = WEIGHT;
        }
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < STEP && done + k < DEPTH; k += 8) sums.add(shared, k);
#endif
        __syncthreads();
    }
    sums.spill(shared);
    __syncthreads();

    // Neighbouring threads have neighbouring columns, and each keeps to one column.
    enum { width = COLUMNS <= 2 ? 2 : COLUMNS <= 8 ? 8 : TILE_COLUMNS, rows = THREADS / width };
    const int own_column = threadIdx.x % width, column = first_column + own_column;
    if (column < COLUMNS) {
        const float own_bias = bias[group * PACKED_COLUMNS + column];
#pragma unroll 8
        for (int row = threadIdx.x / width; row < TILE_PIXELS; row += rows) {
            const unsigned pixel = min(first_pixel + row, end - 1);
            const unsigned i = (group * PIXELS + pixel) * COLUMNS + column;
            const float product = clamp(shared.sums[row][own_column] + own_bias, CLAMP);
            FORMULA
            if (first_pixel + row < end) narrow(output[int(PLACE) - output_origin], value, found);
        }
    }
    if (found) *fault = found;
}
