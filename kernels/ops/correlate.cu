// The steps of an overlap-save matched filter that lie around its two FFTs.
// rows is [segment][antenna][SEGMENT]; segments start STEP samples apart.
#include "complex.cuh"
#include "ops/convert.cuh"
#include "records.cuh"

INLINE float2 load_levelled(const void* raw, const Level* levels, unsigned position, unsigned antenna) {
    const Level* level = levels + antenna;
    const float2 sample = load_sample<FORMAT>(raw, position * ANTENNAS + antenna);
    return (sample - make_float2(level->dc[0], level->dc[1])) * level->gain;
}

extern "C" __global__ void correlate_cut(const void* __restrict__ raw, const Level* __restrict__ levels,
                                         float2* __restrict__ rows) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned antenna = index % ANTENNAS, offset = index / ANTENNAS % SEGMENT;
    const unsigned segment = index / (ANTENNAS * SEGMENT);
    rows[(segment * ANTENNAS + antenna) * SEGMENT + offset] =
        load_levelled(raw, levels, segment * STEP + offset, antenna);
}

extern "C" __global__ void correlate_multiply(const float2* __restrict__ spectrum, float2* rows) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    rows[index] = mul_conj(rows[index], spectrum[index % SEGMENT]);
}

extern "C" __global__ void correlate_combine(const void* __restrict__ raw,
                                             const Level* __restrict__ levels,
                                             const float2* __restrict__ rows,
                                             Match* __restrict__ matches) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned segment = index / SEGMENT, offset = index % SEGMENT;
    if (offset >= STEP) return;
    const unsigned position = segment * STEP + offset;
    Match sums = {};
    for (int antenna = 0; antenna < ANTENNAS; antenna++) {
        sums.matched += norm_sqr(rows[(segment * ANTENNAS + antenna) * SEGMENT + offset]);
        sums.power += norm_sqr(load_levelled(raw, levels, position, antenna));
    }
    matches[position] = sums;
}
