// An FFT inside a thread block, for kernels that fuse it with what comes before and after.
//
// Stockham's algorithm: each thread keeps its values in registers, and they change hands through
// shared memory between passes. Twiddles are computed, so there are no tables.
#ifndef ARENAPHY_BLOCK_FFT_CUH
#define ARENAPHY_BLOCK_FFT_CUH

#include "complex.cuh"

// value exp(-2 pi j sixteenths / 16), for 0 to 7 sixteenths that are known at compile time.
INLINE float2 fft_turn(float2 value, int sixteenths) {
    const float near = 0.92387953f, middle = 0.70710678f, far = 0.38268343f;
    if (sixteenths >= 4) value = make_float2(value.y, -value.x);
    if (sixteenths % 4 == 1) return value * make_float2(near, -far);
    if (sixteenths % 4 == 2) return make_float2(value.x + value.y, value.y - value.x) * middle;
    if (sixteenths % 4 == 3) return value * make_float2(far, -near);
    return value;
}

// A forward transform within one thread, in natural order.
INLINE void fft_butterfly(float2 (&)[1]) {}

INLINE void fft_butterfly(float2 (&values)[3]) {
    const float2 sum = values[1] + values[2], across = (values[1] - values[2]) * 0.8660254f;
    const float2 centre = values[0] - sum * 0.5f;
    values[0] += sum;
    values[1] = centre + fft_turn(across, 4);
    values[2] = centre - fft_turn(across, 4);
}

template <int FFT_RADIX>
INLINE void fft_butterfly(float2 (&values)[FFT_RADIX]) {
    float2 even[FFT_RADIX / 2], odd[FFT_RADIX / 2];
    EACH(k, FFT_RADIX / 2) even[k] = values[2 * k], odd[k] = values[2 * k + 1];
    fft_butterfly(even);
    fft_butterfly(odd);
    EACH(k, FFT_RADIX / 2) {
        const float2 turned = fft_turn(odd[k], 16 / FFT_RADIX * k);
        values[k] = even[k] + turned;
        values[k + FFT_RADIX / 2] = even[k] - turned;
    }
}

// Unscaled transforms of FFT_POINTS = 2^k (16 to 4096) or 3 2^k (24 to 3072) points.
//
// Each of `threads` threads passes its index and values[i] = x[index + i threads], and gets back
// the same bins of the transform. `room` is `room_len` values of shared memory. Every thread of the
// block must make the call; a block may do several transforms at once, each with its own room.
// Synchronise before using the room again.
template <int FFT_POINTS>
struct BlockFft {
    static constexpr int held = FFT_POINTS % 3 ? 16 : 24;
    static constexpr int threads = FFT_POINTS / held;
    static constexpr int room_len = FFT_POINTS + FFT_POINTS / 16;

    static INLINE void forward(float2 (&values)[held], int index, float2* room) {
        pass(Done<1>(), values, index, room);
    }

    static INLINE void inverse(float2 (&values)[held], int index, float2* room) {
        EACH(i, held) values[i] = conj(values[i]);
        forward(values, index, room);
        EACH(i, held) values[i] = conj(values[i]);
    }

  private:
    // The product of the radices so far.
    template <int FFT_DONE>
    struct Done {};

    // The gaps keep the first pass's strided writes out of each other's banks.
    static INLINE int padded(unsigned at) { return at + at / 16; }

    // padded(at + step), for a constant step that is whole sixteens or passes no gap. It then needs
    // no arithmetic of its own.
    static INLINE int padded(unsigned at, unsigned step, bool is_plain) {
        return is_plain ? padded(at) + padded(step) : padded(at + step);
    }

    static INLINE void pass(Done<FFT_POINTS>, float2 (&)[held], int, float2*) {}

    template <int FFT_DONE>
    static INLINE void pass(Done<FFT_DONE>, float2 (&values)[held], int index, float2* room) {
        constexpr int left = FFT_POINTS / FFT_DONE, twos = left & -left, widest = held & -held;
        constexpr int radix = left == 3 ? 3 : twos < widest ? twos : widest;
        constexpr int butterflies = held / radix;
        constexpr bool last = radix == left;
        constexpr bool is_plain = FFT_DONE % 16 == 0 || 16 % (FFT_DONE * radix) == 0;
        if (FFT_DONE > 1 && !last) __syncthreads();
        EACH(b, butterflies) {
            const unsigned at = index + b * threads, phase = at % FFT_DONE;
            float2 wings[radix], twiddles[radix];
            EACH(r, radix) wings[r] = values[b + r * butterflies];
            if (FFT_DONE > 1) {
                twiddles[1] = phasor(phase * (-1.0f / (FFT_DONE * radix)));
                EACH(r, radix) {
                    if (r > 1) twiddles[r] = twiddles[r / 2] * twiddles[r - r / 2];
                    if (r > 0) wings[r] = wings[r] * twiddles[r];
                }
            }
            fft_butterfly(wings);
            EACH(r, radix) {
                if (last) values[b + r * butterflies] = wings[r];
                else room[padded((at - phase) * radix + phase, r * FFT_DONE, is_plain)] = wings[r];
            }
        }
        if (!last) {
            __syncthreads();
            EACH(i, held) values[i] = room[padded(index, i * threads, threads % 16 == 0)];
        }
        pass(Done<FFT_DONE * radix>(), values, index, room);
    }
};

#endif
