// Reduces LEN values of a formula to each result, in LANES threads: 1, a warp, or the whole block.
#include "nn/nn.cuh"

#define THREADS 256

INLINE TOTAL combine(TOTAL a, TOTAL b) { return COMBINED; }

extern "C" __global__ void __launch_bounds__(THREADS)
nn_reduce(OUTPUT* __restrict__ output, unsigned results, ARRAYS) {
    const unsigned result = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
    const unsigned lane = threadIdx.x % LANES;
    if (result >= results) return;
    unsigned found = 0;
    TOTAL sum = IDENTITY;
#pragma unroll 4
    for (unsigned step = lane; step < LEN; step += LANES) {
        const unsigned i = ACROSS ? step * results + result : result * LEN + step;
        FORMULA
        sum = combine(sum, value);
    }
#if LANES > 1
    EACH(level, 5) sum = combine(sum, TOTAL(__shfl_xor_sync(~0u, +sum, 1 << level)));
#endif
#if LANES > 32
    __shared__ TOTAL warps[THREADS / 32];
    if (lane % 32 == 0) warps[lane / 32] = sum;
    __syncthreads();
    sum = IDENTITY;
    EACH(warp, THREADS / 32) sum = combine(sum, warps[warp]);
#endif
    const unsigned i = result;
    if (lane == 0) narrow(output[PLACE], sum, found);
    if (found) *fault = found;
}
