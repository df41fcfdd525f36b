// Path gains and delays to frequency responses.
//
// For one link this is a matrix product, gains [rows, PATHS] by phasors [PATHS, bins], where a row
// is a pair of antennas at one time. A block makes the phasors of BINS bins in shared memory, and
// takes some of the link's rows through them. ROWS_A_WARP is even.
#include "complex.cuh"
#include "records.cuh"

#define THREADS 128
#define BINS 128
#define ROWS (ROWS_A_WARP * THREADS / 32)
// More paths than this take turns in shared memory.
#define CHUNK (PATHS < 32 ? PATHS : 32)

INLINE unsigned rows_of(const Shape& shape) {
    return shape.receive_antennas * shape.transmit_antennas * TIMES;
}

// Which of all the batch's antenna pairs a link's pair is.
INLINE size_t pair_of(const Shape& shape, unsigned link, unsigned within) {
    const size_t antenna =
        link / shape.transmitters * shape.receive_antennas + within / shape.transmit_antennas;
    return (antenna * shape.transmitters + link % shape.transmitters) * shape.transmit_antennas +
           within % shape.transmit_antennas;
}

// exp(-2 pi j frequency delay), keeping the bits that the product would round away.
INLINE float2 delayed(float frequency, float delay) {
    const float turns = __fmul_rn(frequency, delay);
    return phasor(rintf(turns) - turns - fmaf(frequency, delay, -turns));
}

extern "C" __global__ void __launch_bounds__(THREADS)
response(const float2* __restrict__ gains, const float* __restrict__ delays,
         const float* __restrict__ frequencies, float2* __restrict__ out, const Shape shape,
         unsigned slabs) {
    __shared__ float2 phasors[CHUNK][BINS];
    __shared__ __align__(16) float2 tile[CHUNK][ROWS];
    __shared__ size_t out_rows[ROWS];
    const unsigned bands = (shape.bins + BINS - 1) / BINS, rows = rows_of(shape);
    const unsigned band = blockIdx.x % bands, slab = blockIdx.x / bands % slabs;
    const unsigned link = blockIdx.x / bands / slabs;
    const unsigned lane = threadIdx.x % 32, own_row = threadIdx.x / 32 * ROWS_A_WARP;
    const float frequency = frequencies[min(band * BINS + threadIdx.x, shape.bins - 1)];
    delays += (size_t)link * PATHS;

    for (unsigned first_row = slab * ROWS; first_row < rows; first_row += slabs * ROWS) {
        // Each thread fetches some of the paths of one row.
        const unsigned row = min(first_row + threadIdx.x % ROWS, rows - 1);
        const size_t pair = pair_of(shape, link, row / TIMES);
        const float2* row_gains = gains + pair * PATHS * TIMES + row % TIMES;
        float2 sums[ROWS_A_WARP][BINS / 32] = {};
#pragma unroll 1
        for (int first_path = 0; first_path < PATHS; first_path += CHUNK) {
            const int paths = PATHS % CHUNK ? min(CHUNK, PATHS - first_path) : CHUNK;
            const int sharers = THREADS / ROWS, rounds = (CHUNK + sharers - 1) / sharers;
            float2 fetched[rounds];
            EACH(round, rounds) {
                const int path = min(round * sharers + (int)threadIdx.x / ROWS, paths - 1);
                fetched[round] = row_gains[(first_path + path) * TIMES];
            }
            __syncthreads();
            if (PATHS > CHUNK || first_row == slab * ROWS) {
                for (int path = 0; path < paths; path++) {
                    phasors[path][threadIdx.x] = delayed(frequency, delays[first_path + path]);
                }
            }
            EACH(round, rounds) {
                const int path = round * sharers + threadIdx.x / ROWS;
                if (threadIdx.x < sharers * ROWS && path < paths) {
                    tile[path][threadIdx.x % ROWS] = fetched[round];
                }
            }
            if (threadIdx.x < ROWS) out_rows[threadIdx.x] = pair * TIMES + row % TIMES;
            __syncthreads();
#pragma unroll 8
            for (int path = 0; path < paths; path++) {
                EACH(r, ROWS_A_WARP) EACH(b, BINS / 32) {
                    const float2 gain = tile[path][own_row + r];
                    sums[r][b] = mul_add(gain, phasors[path][lane + 32 * b], sums[r][b]);
                }
            }
        }
        EACH(r, ROWS_A_WARP) {
            float2* out_row = out + out_rows[own_row + r] * shape.bins;
            EACH(b, BINS / 32) {
                const unsigned bin = band * BINS + lane + 32 * b;
                if (first_row + own_row + r < rows && bin < shape.bins) out_row[bin] = sums[r][b];
            }
        }
    }
}

// Scales each link, one to a block, to unit mean power.
extern "C" __global__ void __launch_bounds__(1024) normalize(float2* out, const Shape shape) {
    __shared__ float shares[32];
    const size_t len = (size_t)shape.transmit_antennas * TIMES * shape.bins;
    const auto of_antenna = [&](unsigned antenna) {
        return out + pair_of(shape, blockIdx.x, antenna * shape.transmit_antennas) * TIMES * shape.bins;
    };
    float energy = 0.0f;
    for (unsigned antenna = 0; antenna < shape.receive_antennas; antenna++) {
        const float2* values = of_antenna(antenna);
        for (size_t at = threadIdx.x; at < len; at += 1024) energy += norm_sqr(values[at]);
    }
    energy = warp_sum(energy);
    if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32] = energy;
    __syncthreads();
    energy = warp_sum(shares[threadIdx.x % 32]);
    if (!(energy > 0.0f)) return;
    const float scale = rsqrtf(__fdividef(energy, (float)len * shape.receive_antennas));
    for (unsigned antenna = 0; antenna < shape.receive_antennas; antenna++) {
        float2* values = of_antenna(antenna);
        for (size_t at = threadIdx.x; at < len; at += 1024) values[at] = values[at] * scale;
    }
}
