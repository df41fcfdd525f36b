// ML, K-best and EP detection, one resource element a thread, with no barriers.
//
// src/ops/search has the same algorithms, and explains them. Whatever is indexed at run time lives
// in the thread's own column of shared memory, so that no kernel needs a stack.
//
// `Search::define` sets the SEARCH macros, but for SEARCH_MIXED. That says whether each stream has
// its own constellation, of which none may be BPSK.
#ifndef ARENAPHY_SEARCH_CUH
#define ARENAPHY_SEARCH_CUH

#include "ops/demap.cuh"
#include "ops/equalize.cuh"

#define SEARCH_ML 3
#define SEARCH_KBEST 4
#define SEARCH_EP 5

#define SEARCH_CLIP 20.0f
#define SEARCH_FAR 1e30f
#define SEARCH_NOISE_MIN 1e-7f
#define SEARCH_VARIANCE_MIN 1e-7f

template <bool WIDE>
struct SearchPath {
    typedef unsigned Word;
};
template <>
struct SearchPath<true> {
    typedef unsigned long long Word;
};

template <int N>
struct Search {
    // Four bits for each axis of each stream.
    typedef typename SearchPath<(N > 4)>::Word Path;

    // Where things are in the thread's column. The LLRs come first.
    enum {
        GRAM = 8 * N,
        MATCHED = GRAM + N * N,
        SITES = MATCHED + 2 * N,
        ENTRY = N > 4 ? 3 : 2,
        LIST = ENTRY * SEARCH_SURVIVORS > GRAM ? ENTRY * SEARCH_SURVIVORS : GRAM,
        SYSTEM = SEARCH == SEARCH_EP ? SITES + 8 * N : SITES,
        TREE = SEARCH == SEARCH_EP ? 0 : 2 * LIST,
        TOTALS = SEARCH == SEARCH_ML ? GRAM + 64 : 0,
        LARGER = SYSTEM > TREE ? SYSTEM : TREE,
        FLOATS = LARGER > TOTALS ? LARGER : TOTALS,
    };

    volatile float* column;
    int streams;
    unsigned bits;     // of a symbol; with SEARCH_MIXED, four bits of this for each of N streams
    unsigned present;  // a bit for each stream

    INLINE volatile float& at(int index) const { return column[index * SEARCH_THREADS]; }

    // After run: positive for 0.
    INLINE float llr(int stream, int bit) const {
        return present >> stream & 1 ? at(8 * stream + bit) : 0.0f;
    }

    INLINE void run(const Gram<N>& gram, const float2* matched, float noise, int stream_count,
                    unsigned bit_count) {
        __shared__ float columns[FLOATS * SEARCH_THREADS];
        column = columns + threadIdx.x;
        streams = stream_count;
        bits = bit_count;
        load(gram, matched, noise);
        if (!present) return;
#if SEARCH == SEARCH_EP
        propagate();
#else
        Tree tree;
        factor(tree);
        if (SEARCH == SEARCH_ML) enumerate(tree);
        else descend(tree);
#endif
    }

    // Scales the system so that the noise is 1 and the levels are the odd integers. The Gram
    // matrix's real parts go on and below the diagonal, its imaginary parts above.
    INLINE void load(const Gram<N>& gram, const float2* matched, float noise) {
        float total = 0.0f, largest = 0.0f;
        present = 0;
        EACH(i, N) if (i < streams) {
            total += gram.diagonal[i] + fabsf(matched[i].x) + fabsf(matched[i].y);
            largest = fmaxf(largest, gram.diagonal[i]);
            present |= is_present(gram.diagonal[i]) << i;
        }
        const float precision = 1.0f / fmaxf(noise, largest * SEARCH_NOISE_MIN);
        if (!(noise >= 0.0f && precision > 0.0f && total * precision < 1e15f)) present = 0;
        const bool is_bpsk = bits_of(0) == 1;
        const float2 turn = is_bpsk ? make_float2(0.70710678f, -0.70710678f) : make_float2(1, 0);
        float units[N];
        EACH(i, N) units[i] = is_bpsk ? 1.0f : constellation_unit(bits_of(i));
        EACH(i, N) {
            const bool row = present >> i & 1;
            const float2 scaled = matched[i] * turn * (units[i] * precision);
            at(MATCHED + 2 * i) = row ? scaled.x : 0.0f;
            at(MATCHED + 2 * i + 1) = row ? scaled.y : 0.0f;
            at(GRAM + i * N + i) = row ? gram.diagonal[i] * (units[i] * units[i] * precision) : 0.0f;
            EACH(j, N) if (j < i) {
                const float gain = units[i] * units[j] * precision;
                const bool both = row && (present >> j & 1);
                at(GRAM + i * N + j) = both ? gram.lower[i][j].x * gain : 0.0f;
                at(GRAM + j * N + i) = both ? gram.lower[i][j].y * gain : 0.0f;
            }
        }
    }

    INLINE float2 gram_entry(int i, int j) const {
        const int high = max(i, j), low = min(i, j);
        const float im = i == j ? 0.0f : at(GRAM + low * N + high);
        return make_float2(at(GRAM + high * N + low), i > j ? im : -im);
    }

    // Level 0 is the most positive.
    INLINE float value(int stream, int axis, int level) const {
        return levels(stream, axis) - 1 - 2 * level;
    }

    INLINE int bits_of(int stream) const { return SEARCH_MIXED ? bits >> 4 * stream & 15 : bits; }

    // The real axis is 0 and the imaginary axis 1.
    INLINE int axis_bits(int stream, int axis) const { return (bits_of(stream) + 1 - axis) >> 1; }

    INLINE int levels(int stream, int axis) const { return 1 << axis_bits(stream, axis); }

    // Bit 0 is the first sent.
    INLINE bool label_bit(int stream, int axis, int level, int bit) const {
        const int label = level ^ level >> 1 ^ (levels(stream, axis) / 2 - 1);
        return label >> (axis_bits(stream, axis) - 1 - bit) & 1;
    }

    // The cost of either of two hypotheses.
    INLINE static float either(float a, float b) {
        const float least = fminf(a, b);
        if (SEARCH != SEARCH_ML || !SEARCH_EXACT) return least;
        return least - __logf(1.0f + __expf(-fabsf(a - b)));
    }

    template <typename Cost>
    INLINE void write_axis(int stream, int axis, Cost cost) const {
        for (int bit = 0; bit < axis_bits(stream, axis); bit++) {
            float zero = SEARCH_FAR, one = SEARCH_FAR;
            for (int level = 0; level < levels(stream, axis); level++) {
                if (label_bit(stream, axis, level, bit)) one = either(one, cost(level));
                else zero = either(zero, cost(level));
            }
            at(8 * stream + 2 * bit + axis) = one - zero;
        }
    }

#include "ops/search_ep.cuh"
#include "ops/search_tree.cuh"
};

#endif
