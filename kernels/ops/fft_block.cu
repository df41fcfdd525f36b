// In-place FFTs along rows or columns, each inside one thread block, with the scaling folded in.
//
// A block does TOGETHER transforms. turn is 1 going forward, and -1 for the inverse, which is the
// same between two conjugations.
#include "block_fft.cuh"

typedef BlockFft<POINTS> Fft;

INLINE void transform(float2* first, size_t stride, int index, int which, bool keep, float turn,
                      float factor) {
    // The padding keeps neighbouring columns out of each other's banks.
    __shared__ float2 rooms[TOGETHER][Fft::room_len + (TOGETHER < 16 ? 16 / TOGETHER : 1)];
    float2 values[Fft::held];
    EACH(i, Fft::held) {
        values[i] = keep ? first[(index + i * Fft::threads) * stride] : make_float2(0.0f, 0.0f);
        values[i].y *= turn;
    }
    Fft::forward(values, index, rooms[which]);
    if (!keep) return;
    EACH(i, Fft::held) {
        const float2 scaled = make_float2(values[i].x * factor, values[i].y * (factor * turn));
        first[(index + i * Fft::threads) * stride] = scaled;
    }
}

extern "C" __global__ void __launch_bounds__(TOGETHER * Fft::threads)
fft_rows(float2* data, unsigned rows, float turn, float factor) {
    const size_t row = (size_t)blockIdx.x * TOGETHER + threadIdx.y;
    transform(data + row * POINTS, 1, threadIdx.x, threadIdx.y, row < rows, turn, factor);
}

// columns is a multiple of TOGETHER.
extern "C" __global__ void __launch_bounds__(TOGETHER * Fft::threads)
fft_columns(float2* data, unsigned columns, float turn, float factor) {
    const unsigned column = blockIdx.x * TOGETHER + threadIdx.x;
    float2* first = data + (size_t)(column / columns) * columns * POINTS + column % columns;
    transform(first, columns, threadIdx.y, threadIdx.x, true, turn, factor);
}
