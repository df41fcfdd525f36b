// A depthwise convolution with no dense one behind it: a thread has eight channels of a pixel.
//
// UNPAD sets the output's first `column` for `channel`, and the `count` of the eight that are real.
#include "nn/window.cuh"

// Computes pixels `first` to `end`. The origins are where the stored bands start, in elements.
extern "C" __global__ void __launch_bounds__(256)
nn_depthwise(OUTPUT* __restrict__ output, unsigned first, unsigned end, int input_origin,
             int output_origin, ARRAYS) {
    const unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned pixel = first + item / (CHANNELS / 8);
    const int channel = item % (CHANNELS / 8) * 8, tap = 0;
    if (pixel >= end) return;
    Pixels<1> at = {0, input_origin};
    at.set(0, pixel);
    float values[1][8];
    GATHER
    int column, count;
    UNPAD
    unsigned found = 0;
    EACH(c, 8) if (c < count) {
        const unsigned i = pixel * COLUMNS + column + c;
        const float product = values[0][c];
        FORMULA
        narrow(output[int(PLACE) - output_origin], value, found);
    }
    if (found) *fault = found;
}
