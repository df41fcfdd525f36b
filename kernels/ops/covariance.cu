// scale X X^H + loading I, for X [batch, ROWS, COLUMNS]. GROUP threads share an entry.
#include "complex.cuh"

#define THREADS 256

extern "C" __global__ void __launch_bounds__(THREADS)
covariance(const float2* __restrict__ values, float2* __restrict__ out, unsigned entries,
           float scale, float loading) {
    const unsigned wanted = blockIdx.x * (THREADS / GROUP) + threadIdx.x / GROUP;
    const unsigned entry = min(wanted, entries - 1), i = entry / ROWS % ROWS, j = entry % ROWS;
    // Both triangles are summed in the same order, so that the result is exactly Hermitian.
    const float2* matrix = values + (size_t)(entry / (ROWS * ROWS)) * ROWS * COLUMNS;
    const float2 *lower = matrix + (size_t)max(i, j) * COLUMNS, *upper = matrix + (size_t)min(i, j) * COLUMNS;
    float2 sum = make_float2(0.0f, 0.0f);
#pragma unroll 8
    for (unsigned k = threadIdx.x % GROUP; k < COLUMNS; k += GROUP) {
        sum = mul_conj_add(lower[k], upper[k], sum);
    }
    sum = warp_sum<GROUP>(sum) * scale;
    if (i == j) sum = make_float2(sum.x + loading, 0.0f);
    if (wanted < entries && threadIdx.x % GROUP == 0) out[entry] = i < j ? conj(sum) : sum;
}
