// Linear MIMO detection with matrices that are too large for one thread's registers.
#ifndef ARENAPHY_EQUALIZE_ROWS_CUH
#define ARENAPHY_EQUALIZE_ROWS_CUH

#include "ops/equalize.cuh"

template <int MEMBERS>
INLINE float2 from_member(float2 value, int member) {
    const float re = __shfl_sync(~0u, value.x, member, MEMBERS);
    return make_float2(re, __shfl_sync(~0u, value.y, member, MEMBERS));
}

// One stream's row of H^H H and its entry of H^H y. Member k of a group of threads holds row k,
// and members past the last stream hold zeros. Every thread of the warp must take part.
template <int N, int MEMBERS>
struct GramRow {
    float2 entries[N];
    float2 matched;

    INLINE void add(float2 own, const float2* channel, float2 received) {
        EACH(j, N) entries[j] = mul_conj_add(channel[j], own, entries[j]);
        matched = mul_conj_add(received, own, matched);
    }

    INLINE float diagonal(int member) const {
        float value = 0.0f;
        EACH(j, N) value = j == member ? entries[j].x : value;
        return value;
    }

    // Turns the row into one of the inverse, and matched into the biased symbol. Returns the noise
    // that is left, or NaN if the stream cannot be detected.
    INLINE float solve(int detector, int member, float variance) {
        const float power = diagonal(member);
        bool sound = variance >= 0.0f && is_present(power);
        float error;
        if (detector == DETECTOR_MF) {
            const float gain = reciprocal(power);
            matched = matched * gain;
            error = variance * gain;
            EACH(j, N) {
                if (j != member) error += norm_sqr(entries[j] * gain);
                entries[j] = make_float2(j == member ? gain : 0.0f, 0.0f);
            }
        } else {
            sound &= invert(member, power, detector == DETECTOR_MMSE ? variance : 0.0f);
            error = variance * diagonal(member);
        }
        return sound ? error : __int_as_float(0x7fffffff);
    }

    // Cholesky's elimination, with the same pivots, carried above the diagonal too: those threads
    // would idle otherwise, and it saves the substitution back.
    INLINE bool invert(int member, float power, float loading) {
        bool sound = true;
        EACH(k, N) {
            const float pivot = __shfl_sync(~0u, entries[k].x, k, MEMBERS) + loading;
            const float pivot_power = __shfl_sync(~0u, power, k, MEMBERS);
            const bool absent = pivot_power <= DETECT_POWER_MIN;
            sound &= absent || pivot > pivot_power * DETECT_PIVOT_MIN;
            const float inverse = absent ? 0.0f : reciprocal(pivot);
            const bool mine = k == member;
            const float2 multiple = mine ? make_float2(inverse, 0.0f) : entries[k] * -inverse;
            const float keep = mine ? 0.0f : 1.0f;
            EACH(j, N) if (j != k) {
                const float2 pivotal = from_member<MEMBERS>(entries[j], k);
                entries[j] = mul_add(multiple, pivotal, entries[j] * keep);
            }
            matched = mul_add(multiple, from_member<MEMBERS>(matched, k), matched * keep);
            entries[k] = multiple;
        }
        return sound;
    }
};

#endif
