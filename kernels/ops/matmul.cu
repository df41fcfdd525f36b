// Batched complex matrix products, with broadcasting by strides.
//
// A thread owns OWNED columns of one right-hand matrix, and takes them through many left-hand rows:
// its own matrix's, and those of every matrix that it is broadcast to. The axes' strides count rows
// of the left operand and of the product.
//
// OWNED is 1, or 2 if COLUMNS is even. DEPTH rows are multiplied together.
#include "ops/axes.cuh"

// The longest column that stays in registers.
#define HELD_MAX 16
#define THREADS 128
#define STEP (INNER % 2 ? 1 : 2)

// Neighbours that move with one instruction.
template <int LEN>
struct __align__(8 * LEN) Pack {
    typedef float2 Item;
    float2 at[LEN];
};

extern "C" __global__ void __launch_bounds__(THREADS)
matmul(const Pack<STEP>* __restrict__ left, const Pack<OWNED>* __restrict__ right,
       Pack<OWNED>* __restrict__ product, const Axis* __restrict__ axes, unsigned matrices,
       unsigned rows, unsigned slabs) {
    // Columns vary fastest, then matrices, then slabs of rows.
    const int packs = COLUMNS / OWNED;
    const size_t thread = (size_t)blockIdx.x * THREADS + threadIdx.x;
    const unsigned column = thread % packs, rest = thread / packs;
    const unsigned matrix = rest % matrices, slab = rest / matrices;
    if (slab >= slabs) return;
    const uint2 base = locate<MATRIX_AXES>(matrix, axes);
    right += (size_t)matrix * INNER * packs + column;
#if INNER <= HELD_MAX
    Pack<OWNED> held[INNER];
    EACH(k, INNER) held[k] = right[k * packs];
#define RIGHT(k) held[k]
#else
#define RIGHT(k) right[(size_t)(k) * packs]
#endif

    for (unsigned first = slab * DEPTH; first < rows; first += slabs * DEPTH) {
        uint2 offsets[DEPTH];
        EACH(d, DEPTH) offsets[d] = locate<ROW_AXES>(min(first + d, rows - 1), axes + MATRIX_AXES);
#if INNER <= HELD_MAX
        // A matrix's threads share out the sectors of the next turn's rows.
        const unsigned later = first + slabs * DEPTH;
        EACH(d, DEPTH) if (later + d < rows && 4 * column < INNER) {
            const unsigned row = base.x + locate<ROW_AXES>(later + d, axes + MATRIX_AXES).x;
            prefetch(left + (size_t)row * (INNER / STEP) + 4 / STEP * column);
        }
#endif
        Pack<OWNED> sums[DEPTH] = {};
#if INNER <= HELD_MAX
#pragma unroll
#else
#pragma unroll 4
#endif
        for (int k = 0; k < INNER / STEP; k++) {
            EACH(d, DEPTH) {
                const Pack<STEP> entries = left[(size_t)(base.x + offsets[d].x) * (INNER / STEP) + k];
                EACH(s, STEP) {
                    const Pack<OWNED> factors = RIGHT(STEP * k + s);
                    EACH(w, OWNED) sums[d].at[w] = mul_add(entries.at[s], factors.at[w], sums[d].at[w]);
                }
            }
        }
        // A row past the end repeats the last, and writes the same values again.
        EACH(d, DEPTH) product[(size_t)(base.y + offsets[d].y) * packs + column] = sums[d];
    }
}
