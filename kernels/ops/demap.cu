// Symbols to LLRs [count, SYMBOL_BITS], one thread a symbol.
//
// STEPS_A_NAT is the steps in a nat of an 8-bit LLR, or 0 for floats.
#include "ops/demap.cuh"

#define THREADS 256
#define AXIS_BITS (SYMBOL_BITS / 2)

// The level whose bits, first bit highest, are label.
INLINE float axis_level(int label) {
    float level = 0.0f;
    EACH(depth, AXIS_BITS) level = (label >> depth & 1 ? -1 : 1) * ((1 << depth) - level);
    return level;
}

// Adds to the max-log LLRs of one axis, which are every other one, what the farther levels say.
INLINE void add_farther_levels(float part, float precision, float* llrs) {
    const float unit = constellation_unit(SYMBOL_BITS);
    EACH(bit, AXIS_BITS) {
        float best[2] = {-3e38f, -3e38f}, sums[2] = {}, metrics[1 << AXIS_BITS];
        EACH(label, 1 << AXIS_BITS) {
            const int value = label >> (AXIS_BITS - 1 - bit) & 1;
            const float level = unit * axis_level(label);
            metrics[label] = fmaf(2.0f * level, part, -level * level);
            best[value] = fmaxf(best[value], metrics[label]);
        }
        EACH(label, 1 << AXIS_BITS) {
            const int value = label >> (AXIS_BITS - 1 - bit) & 1;
            sums[value] += __expf((metrics[label] - best[value]) * precision);
        }
        llrs[2 * bit] += __logf(__fdividef(sums[0], sums[1]));
    }
}

#if STEPS_A_NAT
typedef signed char Llr;
INLINE Llr stored(float llr) { return __float2int_rn(fmaxf(fminf(llr * STEPS_A_NAT, 127.0f), -127.0f)); }
#else
typedef float Llr;
INLINE Llr stored(float llr) { return llr; }
#endif

extern "C" __global__ void __launch_bounds__(THREADS)
demap(const float2* __restrict__ symbols, const float* __restrict__ variances,
      Llr* __restrict__ out, unsigned count) {
    // Through shared memory, so that a warp writes whole cache lines.
    __shared__ float staged[THREADS][SYMBOL_BITS | 1];
    const size_t first = (size_t)blockIdx.x * THREADS;
    const unsigned here = min((unsigned)(count - first), (unsigned)THREADS);
    if (threadIdx.x < here) {
        const float2 symbol = symbols[first + threadIdx.x];
        const float variance = variances[first + threadIdx.x];
        const float precision = __fdividef(1.0f, fmaxf(variance, 1e-10f));
        float llrs[8];
        max_log<SYMBOL_BITS>(symbol, precision, llrs);
#if EXACT && SYMBOL_BITS > 2
        add_farther_levels(symbol.x, precision, llrs);
        add_farther_levels(symbol.y, precision, llrs + 1);
#endif
        const bool sound = variance >= 0.0f && norm_sqr(symbol) < 1e37f;
        EACH(bit, SYMBOL_BITS) staged[threadIdx.x][bit] = sound ? llrs[bit] : 0.0f;
    }
    __syncthreads();
    EACH(round, SYMBOL_BITS) {
        const unsigned at = round * THREADS + threadIdx.x;
        if (at >= here * SYMBOL_BITS) return;
        out[first * SYMBOL_BITS + at] = stored(staged[at / SYMBOL_BITS][at % SYMBOL_BITS]);
    }
}
