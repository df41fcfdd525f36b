// MF, ZF and MMSE for many symbols of each item, with up to 4 streams and white noise.
//
// A thread finds one item's filter, and applies it to every gridDim.y-th symbol.
#include "ops/equalize.cuh"

// A small channel stays in registers, and a large one is read from the cache for each symbol.
#define IS_HELD (ANTENNAS * STREAMS <= 32)

INLINE void load_row(const float2* from, float2 (&row)[STREAMS]) {
#if STREAMS % 2
    EACH(k, STREAMS) row[k] = from[k];
#else
    EACH(k, STREAMS / 2) {
        const float4 pair = reinterpret_cast<const float4*>(from)[k];
        row[2 * k] = make_float2(pair.x, pair.y);
        row[2 * k + 1] = make_float2(pair.z, pair.w);
    }
#endif
}

extern "C" __global__ void __launch_bounds__(64)
equalize_symbols(const float2* __restrict__ channels, const float2* __restrict__ received,
                 const float* __restrict__ variances, float2* __restrict__ symbols,
                 float* __restrict__ noise, unsigned batch, unsigned count, unsigned variance_step,
                 unsigned symbol_stride, unsigned item_stride, unsigned antenna_stride) {
    constexpr int unrolled = IS_HELD ? ANTENNAS : 4;
    const size_t item = blockIdx.x * blockDim.x + threadIdx.x;
    if (item >= batch) return;
    channels += item * ANTENNAS * STREAMS;
    float2 rows[IS_HELD ? ANTENNAS : 1][STREAMS];
    Gram<STREAMS> gram;
    gram.clear();
#pragma unroll unrolled
    for (int a = 0; a < ANTENNAS; a++) {
        load_row(channels + a * STREAMS, rows[IS_HELD ? a : 0]);
        gram.add(rows[IS_HELD ? a : 0]);
    }
    const Filter<STREAMS> filter = gram.filter(DETECTOR, variances[item * variance_step]);

    for (unsigned symbol = blockIdx.y; symbol < count; symbol += gridDim.y) {
        const float2* samples = received + symbol * symbol_stride + item * item_stride;
        float2 matched[STREAMS] = {}, estimates[STREAMS];
#pragma unroll unrolled
        for (int a = 0; a < ANTENNAS; a++) {
            if (!IS_HELD) load_row(channels + a * STREAMS, rows[0]);
            add_matched(matched, rows[IS_HELD ? a : 0], samples[a * antenna_stride]);
        }
        filter.apply(matched, estimates);
        float errors[STREAMS];
        EACH(k, STREAMS) {
            const float size = fabsf(estimates[k].x) + fabsf(estimates[k].y);
            const bool sound = filter.precision[k] > 0.0f && size < DETECT_POWER_MAX;
            if (!sound) estimates[k] = make_float2(0.0f, 0.0f);
            errors[k] = sound ? reciprocal(filter.precision[k]) : __int_as_float(0x7f800000);
        }
        const size_t at = ((size_t)symbol * batch + item) * STREAMS;
#if STREAMS == 4
        float4* pairs = reinterpret_cast<float4*>(symbols + at);
        pairs[0] = make_float4(estimates[0].x, estimates[0].y, estimates[1].x, estimates[1].y);
        pairs[1] = make_float4(estimates[2].x, estimates[2].y, estimates[3].x, estimates[3].y);
        *reinterpret_cast<float4*>(noise + at) = make_float4(errors[0], errors[1], errors[2], errors[3]);
#else
        EACH(k, STREAMS) symbols[at + k] = estimates[k], noise[at + k] = errors[k];
#endif
    }
}
