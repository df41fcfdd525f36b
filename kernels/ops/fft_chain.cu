// Formulas and FFTs by turns, on rows that stay in registers from the one read to the one write.
//
// STEPS is a list of APPLY(formula) and TRANSFORM(direction, factor). The output may be an input.
#include "block_fft.cuh"
#include "ops/math.cuh"

typedef BlockFft<POINTS> Fft;

// Hides that two transforms have the same twiddles. To keep them would take 60 registers, and so a
// third of the blocks whose loads hide this one's arithmetic.
INLINE unsigned afresh(unsigned index) {
    asm volatile("" : "+r"(index));
    return index % Fft::threads;
}

#define APPLY(...)                                   \
    EACH(k, Fft::held) {                             \
        const unsigned i = first + k * Fft::threads; \
        float2& value = values[k];                   \
        __VA_ARGS__                                  \
    }

#define TRANSFORM(direction, factor)                          \
    if (is_room_used) __syncthreads();                        \
    Fft::direction(values, afresh(index), rooms[threadIdx.y]); \
    is_room_used = true;                                      \
    EACH(k, Fft::held) values[k] = values[k] * factor;

extern "C" __global__ void __launch_bounds__(TOGETHER * Fft::threads)
fft_chain(PARAMETERS, unsigned rows) {
    // The padding keeps neighbouring rows out of each other's banks.
    __shared__ float2 rooms[TOGETHER][Fft::room_len + (TOGETHER < 16 ? 16 / TOGETHER : 1)];
    const unsigned row = blockIdx.x * TOGETHER + threadIdx.y, index = threadIdx.x % Fft::threads;
    // Threads past the last row repeat it, because all must reach the barriers.
    const unsigned first = min(row, rows - 1) * POINTS + index;
    bool is_room_used = false;
    float2 values[Fft::held];
    STEPS
    if (row >= rows) return;
    EACH(k, Fft::held) store((out + first)[k * Fft::threads], values[k]);
}
