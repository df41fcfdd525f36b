// Coloured noise, for a block of GROUP threads (one warp) with ANTENNAS x STREAMS channels.
#ifndef ARENAPHY_WHITEN_CUH
#define ARENAPHY_WHITEN_CUH

#include "ops/equalize.cuh"

// Multiplies [H y] by the inverse of the covariance's Cholesky factor, which makes the noise white.
// A covariance that is not positive definite leaves NaN.
INLINE void whiten(const float2* covariance, float2 (*system)[STREAMS + 1]) {
    __shared__ float2 work[ANTENNAS][ANTENNAS | 1];
    for (int at = threadIdx.x; at < ANTENNAS * ANTENNAS; at += GROUP) {
        work[at / ANTENNAS][at % ANTENNAS] = covariance[at];
    }
    for (int k = 0; k < ANTENNAS; k++) {
        __syncwarp();
        const float pivot = work[k][k].x;
        const bool sound = pivot > covariance[k * (ANTENNAS + 1)].x * DETECT_PIVOT_MIN;
        const float scale = sound ? rsqrtf(pivot) : __int_as_float(0x7fffffff);
        for (int i = k + 1 + threadIdx.x; i < ANTENNAS; i += GROUP) {
            const float2 multiple = work[i][k] * -(scale * scale);
            for (int j = k + 1; j <= i; j++) {
                work[i][j] = mul_conj_add(multiple, work[j][k], work[i][j]);
            }
            EACH(j, STREAMS + 1) system[i][j] = mul_add(multiple, system[k][j], system[i][j]);
        }
        __syncwarp();
        if (threadIdx.x <= STREAMS) system[k][threadIdx.x] = system[k][threadIdx.x] * scale;
    }
    __syncwarp();
}

#endif
