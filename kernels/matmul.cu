// Batched complex matrix products, with broadcasting by strides.
//
// A thread owns one column of one right-hand matrix, and takes it through many left-hand rows: its
// own matrix's, and those of every matrix that it is broadcast to.
#include "complex.cuh"

#ifndef INNER
#define INNER 12
#endif
#ifndef COLUMNS
#define COLUMNS 10
#endif
#ifndef MATRIX_AXES
#define MATRIX_AXES 2
#endif
#ifndef ROW_AXES
#define ROW_AXES 2
#endif
#define THREADS 128
// The longest column that stays in registers.
#define HELD_MAX 16

// Strides count rows.
struct Axis {
    unsigned size, left_stride, product_stride;
};

// The rows of the left operand and the product that an index over some axes, fastest first, picks.
template <int COUNT>
INLINE uint2 locate(unsigned index, const Axis* axes) {
    uint2 rows = make_uint2(0, 0);
    EACH(at, COUNT) {
        const unsigned digit = at + 1 < COUNT ? index % axes[at].size : index;
        index /= axes[at].size;
        rows.x += digit * axes[at].left_stride;
        rows.y += digit * axes[at].product_stride;
    }
    return rows;
}

extern "C" __global__ void __launch_bounds__(THREADS)
matmul(const float2* __restrict__ left, const float2* __restrict__ right,
       float2* __restrict__ product, const Axis* __restrict__ axes, unsigned matrices,
       unsigned rows, unsigned slabs) {
    // Columns vary fastest, then matrices, then slabs of rows.
    const size_t thread = (size_t)blockIdx.x * THREADS + threadIdx.x;
    const unsigned column = thread % COLUMNS, rest = thread / COLUMNS;
    const unsigned matrix = rest % matrices, slab = rest / matrices;
    if (slab >= slabs) return;
    const uint2 base = locate<MATRIX_AXES>(matrix, axes);
    right += (size_t)matrix * INNER * COLUMNS + column;
#if INNER <= HELD_MAX
    float2 held[INNER];
    EACH(k, INNER) held[k] = right[k * COLUMNS];
#define RIGHT(k) held[k]
#else
#define RIGHT(k) right[(size_t)(k) * COLUMNS]
#endif

#pragma unroll 2
    for (unsigned row = slab; row < rows; row += slabs) {
        const uint2 offset = locate<ROW_AXES>(row, axes + MATRIX_AXES);
        const float2* entries = left + (size_t)(base.x + offset.x) * INNER;
        float2 sum = make_float2(0.0f, 0.0f);
#if INNER % 2
#pragma unroll 16
        for (int k = 0; k < INNER; k++) sum = mul_add(entries[k], RIGHT(k), sum);
#else
#pragma unroll 8
        for (int k = 0; k < INNER; k += 2) {
            const float4 pair = *reinterpret_cast<const float4*>(entries + k);
            sum = mul_add(make_float2(pair.x, pair.y), RIGHT(k), sum);
            sum = mul_add(make_float2(pair.z, pair.w), RIGHT(k + 1), sum);
        }
#endif
        product[(size_t)(base.y + offset.y) * COLUMNS + column] = sum;
    }
}
