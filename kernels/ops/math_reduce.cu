// The formula BEFORE, a sum or a maximum over COUNT positions for each of OUTPUTS, and then AFTER.
//
// SHARERS threads share an output. If IS_ACROSS, neighbouring positions are of neighbouring outputs,
// and else of the same one. With several SLICES, each is a block that leaves a partial result for
// math_finish.
#include "ops/math.cuh"

constexpr unsigned together = THREADS / SHARERS;

// A maximum is a value and its place. NaN is the greatest value, and the first of equals wins.
INLINE float2 combine(float2 a, float2 b) {
    if (IS_SUM) return a + b;
    const bool a_is_nan = a.x != a.x, b_is_nan = b.x != b.x;
    const bool are_equal = a.x == b.x || (a_is_nan && b_is_nan);
    return (are_equal ? b.y < a.y : b_is_nan || b.x > a.x) ? b : a;
}

INLINE float2 nothing() {
    const float infinity = __uint_as_float(0x7f800000u);
    return IS_SUM ? make_float2(0.0f, 0.0f) : make_float2(-infinity, infinity);
}

INLINE unsigned sharer() { return IS_ACROSS ? threadIdx.x / together : threadIdx.x % SHARERS; }

INLINE unsigned own_output() {
    return blockIdx.x * together + (IS_ACROSS ? threadIdx.x % together : threadIdx.x / SHARERS);
}

// The first sharer gets the total of all. Every thread of the block must call it.
INLINE float2 share(float2 total) {
    __shared__ float2 totals[THREADS];
#pragma unroll
    for (unsigned half = SHARERS / 2; half > 0; half /= 2) {
        if (sharer() >= half && sharer() < 2 * half) totals[threadIdx.x] = total;
        __syncthreads();
        if (sharer() < half) {
            total = combine(total, totals[threadIdx.x + half * (IS_ACROSS ? together : 1)]);
        }
    }
    return total;
}

extern "C" __global__ void __launch_bounds__(THREADS) math_reduce(PARAMETERS, float2* partials) {
    const unsigned output = own_output();
    float2 value = nothing();
    if (output < OUTPUTS) {
        float2 total = value;
#pragma unroll 4
        for (unsigned at = blockIdx.y * SHARERS + sharer(); at < COUNT; at += SLICES * SHARERS) {
            const unsigned i = IS_ACROSS ? at * OUTPUTS + output : output * COUNT + at;
            BEFORE
            total = combine(total, IS_SUM ? value : make_float2(value.x, at));
        }
        value = total;
    }
    value = share(value);
    if (output >= OUTPUTS || sharer() > 0) return;
    if (SLICES > 1) {
        partials[blockIdx.y * OUTPUTS + output] = value;
    } else {
        const unsigned i = output;
        AFTER
        store(out[i], value);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) math_finish(PARAMETERS, float2* partials) {
    const unsigned i = own_output();
    float2 value = nothing();
    for (unsigned slice = sharer(); slice < SLICES && i < OUTPUTS; slice += SHARERS) {
        value = combine(value, partials[slice * OUTPUTS + i]);
    }
    value = share(value);
    if (i >= OUTPUTS || sharer() > 0) return;
    AFTER
    store(out[i], value);
}
