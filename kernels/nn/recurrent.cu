// One direction of an RNN, a GRU or an LSTM. A block takes one row of the batch through all steps.
#include "nn/nn.cuh"

#define TANH 0
#define RELU 1
#define GRU_RESET_AFTER 2
#define GRU_RESET_BEFORE 3
#define LSTM 4

#define GATES (CELL == LSTM ? 4 : CELL >= GRU_RESET_AFTER ? 3 : 1)

INLINE float dot(const float* state, const float* __restrict__ column) {
    float sum = 0.0f;
#pragma unroll 8
    for (int k = 0; k < HIDDEN; k++) sum = fmaf(state[k], column[k * GATES * HIDDEN], sum);
    return sum;
}

// The operands are described at `Recurrent` in src/nn/graph/op.rs.
extern "C" __global__ void __launch_bounds__(512, 1)
nn_recurrent(float* __restrict__ output, const float* __restrict__ gates,
             const float* __restrict__ weights, const float* __restrict__ extras,
             const float* __restrict__ initial, const float* __restrict__ lengths, int steps,
             int reverse) {
    __shared__ float state[2 * HIDDEN], sums[GATES * HIDDEN];
    float* const memory = state + HIDDEN;
    const int row = blockIdx.x, len = max(0, min(int(lengths[row]), steps));
    output += row * (steps + 2) * HIDDEN;
#define SHARED_OUT(j, count) for (int j = threadIdx.x; j < (count); j += blockDim.x)
    SHARED_OUT(j, 2 * HIDDEN) state[j] = initial[2 * HIDDEN * row + j];
    __syncthreads();

    for (int step = 0; step < len; step++) {
        const int time = reverse ? len - 1 - step : step;
        const float* given = gates + (time * gridDim.x + row) * (GATES * HIDDEN);
        SHARED_OUT(j, (CELL == GRU_RESET_BEFORE ? 2 : GATES) * HIDDEN) sums[j] = dot(state, weights + j);
        __syncthreads();
#define GATE(index) (sums[index * HIDDEN + j] + given[index * HIDDEN + j])
#if CELL == GRU_RESET_BEFORE
        SHARED_OUT(j, HIDDEN) memory[j] = sigmoid(GATE(1)) * state[j];
        __syncthreads();
#endif
        SHARED_OUT(j, HIDDEN) {
#if CELL == LSTM
            const float input = sigmoid(GATE(0) + extras[j] * memory[j]);
            const float forget = sigmoid(GATE(2) + extras[2 * HIDDEN + j] * memory[j]);
            memory[j] = forget * memory[j] + input * tanhf(GATE(3));
            state[j] = sigmoid(GATE(1) + extras[HIDDEN + j] * memory[j]) * tanhf(memory[j]);
#elif CELL >= GRU_RESET_AFTER
            const int third = 2 * HIDDEN + j;
            const float seen = CELL == GRU_RESET_BEFORE ? dot(memory, weights + third)
                                                        : sigmoid(GATE(1)) * (sums[third] + extras[third]);
            const float candidate = tanhf(seen + given[third]);
            state[j] = candidate + sigmoid(GATE(0)) * (state[j] - candidate);
#else
            state[j] = CELL == TANH ? tanhf(GATE(0)) : greater(GATE(0), 0.0f);
#endif
            output[time * HIDDEN + j] = state[j];
        }
        __syncthreads();
    }
    SHARED_OUT(j, (steps - len) * HIDDEN) output[len * HIDDEN + j] = 0.0f;
    SHARED_OUT(j, 2 * HIDDEN) output[steps * HIDDEN + j] = state[j];
}
