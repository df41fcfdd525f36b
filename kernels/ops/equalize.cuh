// Linear MIMO detection with one small matrix in each thread's registers.
//
// src/ops/equalize/simd.rs is the same algorithm, and explains it and its limits.
#ifndef ARENAPHY_EQUALIZE_CUH
#define ARENAPHY_EQUALIZE_CUH

#include "complex.cuh"

#define DETECTOR_MF 0
#define DETECTOR_ZF 1
#define DETECTOR_MMSE 2

#define DETECT_POWER_MIN 1e-30f
#define DETECT_POWER_MAX 1e37f
#define DETECT_PIVOT_MIN 2e-6f
#define DETECT_GAIN_MIN 1e-6f
#define DETECT_NOISE_MIN 1e-10f

// 1 / value to within an ulp or two, without the slow path of a rounded division.
INLINE float reciprocal(float value) { return __fdividef(1.0f, value); }

INLINE bool is_present(float power) { return power > DETECT_POWER_MIN && power < DETECT_POWER_MAX; }

// Adds one antenna's share to H^H y.
template <int N>
INLINE void add_matched(float2 (&matched)[N], const float2* channel, float2 received) {
    EACH(k, N) matched[k] = mul_conj_add(received, channel[k], matched[k]);
}

// A stream's precision (1 / noise after detection, or 0), and the factor that removes its bias.
// error is the noise that the biased filter leaves.
INLINE float stream_precision(int detector, bool usable, float error, float& unbias) {
    unbias = 1.0f;
    if (detector == DETECTOR_MMSE) {
        usable = usable && error < 1.0f - DETECT_GAIN_MIN;
        unbias = reciprocal(1.0f - error);
    }
    const float noise = error * unbias;
    usable = usable && noise < DETECT_POWER_MAX;
    return usable ? reciprocal(fmaxf(noise, DETECT_NOISE_MIN)) : 0.0f;
}

// What turns H^H y into unbiased symbols.
template <int N>
struct Filter {
    float2 inverse[N][N];  // M, below its unit diagonal
    float pivots[N];       // the inverse of D
    float unbias[N];
    float precision[N];

    // The symbols, from H^H y. A stream that cannot be detected gives 0.
    INLINE void apply(const float2* matched, float2* symbols) const {
        float2 whitened[N];
        EACH(i, N) {
            float2 sum = matched[i];
            EACH(j, N) if (j < i) sum = mul_add(inverse[i][j], matched[j], sum);
            whitened[i] = sum * pivots[i];
        }
        EACH(k, N) {
            float2 sum = whitened[k];
            EACH(i, N) if (i > k) sum = mul_conj_add(whitened[i], inverse[i][k], sum);
            symbols[k] = precision[k] > 0.0f ? sum * unbias[k] : make_float2(0.0f, 0.0f);
        }
    }

    // The weight of one antenna in each stream's symbol, from the channel to that antenna.
    INLINE void weights(const float2* channel, float2* result) const {
        float2 conjugate[N];
        EACH(k, N) conjugate[k] = conj(channel[k]);
        apply(conjugate, result);
    }
};

// H^H H for N streams, summed one antenna at a time.
template <int N>
struct Gram {
    float diagonal[N];
    float2 lower[N][N];  // only the entries below the diagonal are used

    INLINE void clear() {
        EACH(i, N) {
            diagonal[i] = 0.0f;
            EACH(j, N) if (j < i) lower[i][j] = make_float2(0.0f, 0.0f);
        }
    }

    // Adds the channel from every stream to one antenna.
    INLINE void add(const float2* channel) {
        EACH(i, N) {
            const float2 entry = channel[i];
            diagonal[i] = fmaf(entry.x, entry.x, fmaf(entry.y, entry.y, diagonal[i]));
            EACH(j, N) if (j < i) lower[i][j] = mul_conj_add(channel[j], entry, lower[i][j]);
        }
    }

    // The filter for white noise of the given variance on each antenna.
    INLINE Filter<N> filter(int detector, float noise) const {
        Filter<N> result;
        float errors[N];
        bool sound = noise >= 0.0f;
        if (detector == DETECTOR_MF) {
            EACH(k, N) {
                const float gain = is_present(diagonal[k]) ? reciprocal(diagonal[k]) : 0.0f;
                result.pivots[k] = gain;
                errors[k] = noise * gain;
                EACH(j, N) {
                    if (j < k) result.inverse[k][j] = make_float2(0.0f, 0.0f);
                    if (j != k) errors[k] += norm_sqr((j < k ? lower[k][j] : lower[j][k]) * gain);
                }
            }
        } else {
            sound &= factor(detector == DETECTOR_MMSE ? noise : 0.0f, result);
            EACH(k, N) {
                float sum = result.pivots[k];
                EACH(i, N) if (i > k) sum += norm_sqr(result.inverse[i][k]) * result.pivots[i];
                errors[k] = noise * sum;
            }
        }
        EACH(k, N) {
            const bool usable = sound && is_present(diagonal[k]);
            result.precision[k] = stream_precision(detector, usable, errors[k], result.unbias[k]);
        }
        return result;
    }

    // Fills in M and the inverse of D, and says whether every pivot was sound.
    INLINE bool factor(float loading, Filter<N>& result) const {
        float2(&work)[N][N] = result.inverse;
        float remaining[N];
        bool sound = true;
        EACH(i, N) {
            remaining[i] = diagonal[i] + loading;
            EACH(j, N) if (j < i) work[i][j] = lower[i][j];
        }
        EACH(k, N) {
            const bool absent = diagonal[k] <= DETECT_POWER_MIN;
            sound &= absent || remaining[k] > diagonal[k] * DETECT_PIVOT_MIN;
            result.pivots[k] = absent ? 0.0f : reciprocal(remaining[k]);
            EACH(from_bottom, N) {
                const int i = N - 1 - from_bottom;
                if (i <= k) continue;
                const float2 entry = work[i][k];
                const float2 multiple = entry * -result.pivots[k];
                remaining[i] = fmaf(multiple.x, entry.x, fmaf(multiple.y, entry.y, remaining[i]));
                EACH(j, N) {
                    if (j < k) work[i][j] = mul_add(multiple, work[k][j], work[i][j]);
                    if (j > k && j < i) work[i][j] = mul_conj_add(multiple, work[j][k], work[i][j]);
                }
                work[i][k] = multiple;
            }
        }
        return sound;
    }
};

#endif
