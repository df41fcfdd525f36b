// As much f32 arithmetic as a GPU can do, for a roofline.

// Independent chains of fused multiply-adds, whose sum is stored so that none is dropped.
extern "C" __global__ void arithmetic_ceiling(float* sums, float factor, int rounds) {
    float chains[CHAINS];
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) chains[chain] = threadIdx.x + chain;
#pragma unroll 16
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int chain = 0; chain < CHAINS; chain++) chains[chain] = fmaf(chains[chain], factor, 1.0f);
    }
    float sum = 0.0f;
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) sum += chains[chain];
    sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
