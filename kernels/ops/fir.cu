// FIR filters, with a thread for each output. A row of samples starts with the filter's history,
// and the taps are reversed.
#include "complex.cuh"

INLINE float add_product(float sample, float tap, float sum) { return fmaf(sample, tap, sum); }
INLINE float2 add_product(float2 sample, float2 tap, float2 sum) { return mul_add(sample, tap, sum); }
INLINE float2 add_product(float2 sample, float tap, float2 sum) {
    return make_float2(fmaf(sample.x, tap, sum.x), fmaf(sample.y, tap, sum.y));
}

#define FIR(name, Sample, tap)                                                                       \
    extern "C" __global__ void name(const Sample* __restrict__ samples, const float2* __restrict__ taps, \
                                    Sample* __restrict__ filtered, unsigned count, unsigned outputs, \
                                    unsigned row_len, unsigned len, unsigned decimation) {           \
        const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;                                   \
        if (at >= count) return;                                                                     \
        samples += at / outputs * row_len + at % outputs * decimation;                               \
        Sample sum = {};                                                                             \
        _Pragma("unroll 8") for (unsigned k = 0; k < len; k++) sum = add_product(samples[k], tap, sum); \
        filtered[at] = sum;                                                                          \
    }

FIR(fir_real, float, taps[k].x)
FIR(fir_real_taps, float2, taps[k].x)
FIR(fir_complex, float2, taps[k])
