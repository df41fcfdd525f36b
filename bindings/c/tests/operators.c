/* Each operator against values that can be worked out by hand, a model, and the ways to fail.
 * Run it from the repository's root. */
#include <arenaphy.h>
#include <assert.h>
#include <complex.h>
#include <string.h>

#define OK(call) assert((call) == ARENAPHY_STATUS_OK)
#define FAILS(call, status, cause) \
    assert((call) == ARENAPHY_STATUS_##status && strstr(arenaphy_last_error(), cause))
#define WRITE(name) OK(arenaphy_operator_write(op, #name, name, sizeof name))
#define READ(name) OK(arenaphy_operator_read(op, #name, name, sizeof name))
#define RUN() OK(arenaphy_operator_run(op))
#define NEAR(a, b) assert(cabsf((float complex)(a) - (b)) < 1e-3f)

static ArenaphyDevice *device;
static ArenaphyOperator *op;

static void fft(void) {
    float complex values[4] = {1, I, -1, -I}, transform[4];
    for (int inverse = 0; inverse < 2; inverse++) {
        OK(arenaphy_fft_new(device, 4, 1, inverse, &op));
        WRITE(values), RUN(), READ(transform);
        NEAR(transform[1], inverse ? 0 : 4), NEAR(transform[3], inverse);
        if (!inverse) arenaphy_operator_free(op);
    }

    ArenaphyOperand about;
    OK(arenaphy_operator_operand(op, 1, &about));
    assert(arenaphy_operator_operands(op) == 2 && about.is_output && about.bytes == sizeof transform);
    assert(!strcmp(about.name, "transform") && !strcmp(about.dtype, "cf32") && about.shape[about.rank - 1] == 4);
    FAILS(arenaphy_operator_operand(op, 2, &about), INVALID, "no operand 2");
    FAILS(arenaphy_operator_write(op, "values", values, 8), INVALID, "32 bytes, not 8");
    FAILS(arenaphy_operator_write(op, "transform", values, 32), INVALID, "output");
    FAILS(arenaphy_operator_read(op, "spectrum", values, 32), INVALID, "values, transform");
    FAILS(arenaphy_operator_read(op, "values", NULL, 32), INVALID, "null");
    FAILS(arenaphy_operator_run(NULL), INVALID, "null");
    arenaphy_operator_free(op);
}

static void ofdm(void) {
    const size_t prefix = 1;
    const int32_t bins[] = {-1, 1};
    float complex samples[5] = {-I, 1, I, -1, -I}, grid[2];
    OK(arenaphy_ofdm_new(device, 4, &prefix, 1, bins, 2, 1, false, &op));
    WRITE(samples), RUN(), READ(grid);
    NEAR(grid[0], 0), NEAR(grid[1], 2);
    arenaphy_operator_free(op);
}

static void detection(void) {
    float complex channels[2][2] = {{1, 1}, {0, 2 * I}}, received[2] = {0, -2 * I}, symbols[2];
    float noise[1] = {0.1f}, variances[2];
    OK(arenaphy_equalize_new(device, "zf", 1, 2, 2, &op));
    WRITE(channels), WRITE(received), WRITE(noise), RUN(), READ(symbols), READ(variances);
    NEAR(symbols[0], 1), NEAR(symbols[1], -1), NEAR(variances[0], 0.125f), NEAR(variances[1], 0.025f);
    arenaphy_operator_free(op);

    int8_t llrs[2][2];
    OK(arenaphy_demap_new(device, "qpsk", 2, true, &op));
    WRITE(symbols), WRITE(variances), RUN(), READ(llrs);
    assert(llrs[0][0] > 0 && llrs[1][0] < 0 && llrs[0][1] == 0);
    arenaphy_operator_free(op);
}

static void ldpc(void) {
    enum { LIFTING = 8, BITS = 10 * LIFTING, PUNCTURED = 2 * LIFTING, SENT = 50 * LIFTING };
    uint8_t bits[BITS], codewords[PUNCTURED + SENT], messages[BITS / 8];
    int8_t llrs[SENT];
    for (int i = 0; i < BITS; i++) bits[i] = i % 8 == i / 8 % 8;
    OK(arenaphy_ldpc_encoder_new(device, 2, LIFTING, 1, &op));
    OK(arenaphy_operator_write(op, "messages", bits, sizeof bits));
    RUN(), READ(codewords);
    arenaphy_operator_free(op);

    for (int i = 0; i < SENT; i++) llrs[i] = (codewords[PUNCTURED + i] != (i % 31 == 0)) ? -20 : 20;
    OK(arenaphy_ldpc_decoder_new(device, 2, LIFTING, SENT, 1, 20, &op));
    WRITE(llrs), RUN(), READ(messages);
    for (int i = 0; i < BITS / 8; i++) assert(messages[i] == 0x80 >> i % 8);
    arenaphy_operator_free(op);
    FAILS(arenaphy_ldpc_encoder_new(device, 3, LIFTING, 1, &op), INVALID, "base graph");
}

static void filters(void) {
    const float taps[] = {1, 10};
    float complex pair[2] = {1, 2}, filtered[2];
    OK(arenaphy_fir_new(device, taps, 2, 2, 1, 1, &op));
    for (int block = 0; block < 3; block++) {
        if (block == 2) OK(arenaphy_operator_reset(op));
        OK(arenaphy_operator_write(op, "samples", pair, sizeof pair));
        RUN(), READ(filtered);
        NEAR(filtered[0], block == 1 ? 21 : 1), NEAR(filtered[1], 12);
    }
    arenaphy_operator_free(op);

    float complex samples[256], channels[64][4];
    for (int i = 0; i < 256; i++) samples[i] = cpowf(I, i % 4);
    OK(arenaphy_channelize_new(device, 4, 256, &op));
    WRITE(samples), RUN(), READ(channels);
    assert(cabsf(channels[63][1]) > 0.9f && cabsf(channels[63][3]) < 0.01f);
    arenaphy_operator_free(op);
}

/* A tone at a quarter of the rate, first too strong for f16. */
static void model(void) {
    enum { WINDOW = 256, TONE = 1 };
    const char *path = "examples/classifier/classifier.onnx";
    const size_t axes[] = {1, 2, WINDOW};
    const ArenaphyShape shape = {"samples", axes, 3};
    float samples[2][WINDOW] = {{0}}, scores[4];
    FAILS(arenaphy_model_new(device, path, "f32", NULL, 0, &op), INVALID, "dynamic");
    OK(arenaphy_model_new(device, path, "f16", &shape, 1, &op));
    samples[0][0] = 1e7f;
    WRITE(samples);
    FAILS(arenaphy_operator_run(op), FAILED, "f16");
    for (int i = 0; i < WINDOW; i++) samples[i % 2][i] = i % 4 < 2 ? 1 : -1;
    WRITE(samples), RUN(), READ(scores);
    assert(scores[TONE] > 0.9f);
    arenaphy_operator_free(op);
}

int main(void) {
    OK(arenaphy_device_open("auto", 1, &device));
    fft(), ofdm(), detection(), ldpc(), filters(), model();
    FAILS(arenaphy_fft_new(device, 0, 1, false, &op), INVALID, "");
    OK(arenaphy_device_set_budget(device, 1 << 30));
    FAILS(arenaphy_fft_new(device, 4096, 1 << 15, false, &op), DOES_NOT_FIT, "short by");
    assert(!op);
    arenaphy_device_free(device);
    return 0;
}
