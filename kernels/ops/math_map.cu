// A formula at each position. The output may be one of the inputs.
#include "ops/math.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) math_map(PARAMETERS, unsigned count) {
    const unsigned first = blockIdx.x * (THREADS * HELD) + threadIdx.x;
    // All loads come before the first store, so that they are in flight together.
    float2 values[HELD];
    EACH(k, HELD) {
        const unsigned i = min(first + k * THREADS, count - 1);
        float2& value = values[k];
        FORMULA
    }
    EACH(k, HELD) {
        if (first + k * THREADS < count) store(out[first + k * THREADS], values[k]);
    }
}
