// A chain of element-wise operators, with any rearrangement before and after: a thread an element.
#include "nn/nn.cuh"

extern "C" __global__ void nn_map(OUTPUT* __restrict__ output, unsigned len, ARRAYS) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= len) return;
    unsigned found = 0;
    FORMULA
    narrow(output[PLACE], value, found);
    if (found) *fault = found;
}
