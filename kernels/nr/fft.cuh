// A forward FFT by one block, in place in shared memory, for sizes made of 2, 3, 5 and 7.
//
// It decimates in frequency, so no pass needs a second buffer, and bins end up digit-reversed.
#ifndef ARENAPHY_NR_FFT_CUH
#define ARENAPHY_NR_FFT_CUH

#include "nr/nr.cuh"

// Where an element is stored, so that strides of 16 and 256 spread over the banks.
#define PADDED(index) ((index) + ((index) >> 4) + ((index) >> 8))

// The radix of the pass over transforms of this length.
__host__ __device__ constexpr int radix_of(int span) {
    return span % 16 == 0  ? 16
           : span % 8 == 0 ? 8
           : span % 4 == 0 ? 4
           : span % 2 == 0 ? 2
           : span % 3 == 0 ? 3
           : span % 5 == 0 ? 5
                           : 7;
}

// value exp(-2 pi j step / 16), for a constant step below 8.
INLINE float2 turn_sixteenths(float2 value, int step) {
    if (step >= 4) value = make_float2(value.y, -value.x);
    if (step % 4 == 1) return value * make_float2(0.92387953f, -0.38268343f);
    if (step % 4 == 2) return make_float2(value.x + value.y, value.y - value.x) * 0.70710678f;
    if (step % 4 == 3) return value * make_float2(0.38268343f, -0.92387953f);
    return value;
}

// A DFT in registers. Even lengths are halved; odd ones are summed in conjugate pairs.
template <int N, bool EVEN = N % 2 == 0>
struct Dft {
    static INLINE void run(float2 (&values)[N]) {
        float2 even[N / 2], odd[N / 2];
        EACH(i, N / 2) even[i] = values[2 * i], odd[i] = values[2 * i + 1];
        Dft<N / 2>::run(even);
        Dft<N / 2>::run(odd);
        EACH(i, N / 2) {
            const float2 turned = turn_sixteenths(odd[i], i * (16 / N));
            values[i] = even[i] + turned;
            values[i + N / 2] = even[i] - turned;
        }
    }
};

template <int N>
struct Dft<N, false> {
    static INLINE void run(float2 (&values)[N]) {
        float2 sums[N / 2 + 1], differences[N / 2 + 1];
        const float2 first = values[0];
        EACH(i, N / 2) {
            sums[i] = values[i + 1] + values[N - 1 - i];
            differences[i] = values[i + 1] - values[N - 1 - i];
            values[0] += sums[i];
        }
        EACH(k, N / 2) {
            float2 cosines = first, sines = ZERO;
            EACH(i, N / 2) {
                const float2 root = quick_phasor((k + 1) * (i + 1) % N / (float)N);
                cosines += sums[i] * root.x;
                sines += differences[i] * root.y;
            }
            values[k + 1] = cosines + make_float2(sines.y, -sines.x);
            values[N - 1 - k] = cosines - make_float2(sines.y, -sines.x);
        }
    }
};

// Cuts each transform of length span into RADIX shorter ones. load(index) gives the input.
template <int RADIX, typename Load>
INLINE void fft_pass(float2* data, unsigned size, unsigned span, Load load) {
    const unsigned stride = span / RADIX;
    for (unsigned butterfly = threadIdx.x; butterfly < size / RADIX; butterfly += blockDim.x) {
        const unsigned column = butterfly % stride, first = butterfly / stride * span + column;
        float2 values[RADIX], twiddles[RADIX];
        EACH(i, RADIX) values[i] = load(first + i * stride);
        Dft<RADIX>::run(values);
        if (stride > 1) {
            twiddles[1] = quick_phasor(__fdividef(-(float)column, span));
            EACH(i, RADIX) {
                if (i > 1) twiddles[i] = twiddles[i / 2] * twiddles[i - i / 2];
                if (i > 0) values[i] = values[i] * twiddles[i];
            }
        }
        EACH(i, RADIX) data[PADDED(first + i * stride)] = values[i];
    }
    __syncthreads();
}

struct LoadShared {
    const float2* data;
    INLINE float2 operator()(unsigned index) const { return data[PADDED(index)]; }
};

// An FFT whose size is a constant.
template <int SIZE, int LENGTH = SIZE>
struct FixedFft {
    enum { RADIX = radix_of(LENGTH), STRIDE = LENGTH / RADIX };

    template <typename Load>
    static INLINE void run(float2* data, Load load) {
        fft_pass<RADIX>(data, SIZE, LENGTH, load);
        FixedFft<SIZE, STRIDE>::run(data, LoadShared{data});
    }

    // Where a bin ends up, before padding.
    static INLINE unsigned place(unsigned bin) {
        return bin % RADIX * STRIDE + FixedFft<SIZE, STRIDE>::place(bin / RADIX);
    }
};

template <int SIZE>
struct FixedFft<SIZE, 1> {
    static INLINE void run(float2*, LoadShared) {}
    static INLINE unsigned place(unsigned) { return 0; }
};

// The same for a size that is known at run time, made of 2, 3 and 5.
INLINE unsigned small_radix_of(unsigned span) {
    return span % 4 == 0 ? 4 : span % 2 == 0 ? 2 : span % 3 == 0 ? 3 : 5;
}

INLINE void variable_fft(float2* data, unsigned size) {
    const LoadShared load{data};
    for (unsigned span = size; span > 1; span /= small_radix_of(span)) {
        const unsigned radix = small_radix_of(span);
        if (radix == 4) fft_pass<4>(data, size, span, load);
        else if (radix == 2) fft_pass<2>(data, size, span, load);
        else if (radix == 3) fft_pass<3>(data, size, span, load);
        else fft_pass<5>(data, size, span, load);
    }
}

INLINE unsigned variable_place(unsigned size, unsigned bin) {
    unsigned place = 0;
    for (; size % 4 == 0; bin /= 4) place += bin % 4 * (size /= 4);
    for (; size % 2 == 0; bin /= 2) place += bin % 2 * (size /= 2);
    for (; size % 3 == 0; bin /= 3) place += bin % 3 * (size /= 3);
    for (; size % 5 == 0; bin /= 5) place += bin % 5 * (size /= 5);
    return place;
}

#endif
