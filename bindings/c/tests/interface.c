/* What the example leaves out: pushes, gaps, budgets, grants, a classifier and every kind of failure.
 * Usage, from the repository's root: interface cell.toml SIX_SLOTS_OF_SAMPLES */
#include <arenaphy.h>
#include <assert.h>
#include <stdio.h>
#include <string.h>

enum { SLOTS = 6, SLOT = 1920, ANTENNAS = 2 };
#define OK(call) assert((call) == ARENAPHY_STATUS_OK)
#define FAILS(call, status, cause) \
    assert((call) == ARENAPHY_STATUS_##status && strstr(arenaphy_last_error(), cause))

static uint32_t samples[SLOTS * SLOT][ANTENNAS], planes[ANTENNAS][SLOT];

/* Waits for the results, and gives a bit for each slot that was decoded. */
static unsigned decoded(ArenaphyReceiver *receiver) {
    for (unsigned slots = 0;;) {
        const ArenaphyResult *result;
        OK(arenaphy_receiver_poll(receiver, true, &result));
        if (!result) return slots;
        assert(result->kind == ARENAPHY_KIND_BLOCK && result->rnti == 17 && result->snr_db > 10);
        slots |= (unsigned)result->checksum_ok << result->position;
    }
}

static void stream(ArenaphyReceiver *receiver) {
    size_t taken;
    OK(arenaphy_receiver_push(receiver, samples, 5, 0, &taken));
    OK(arenaphy_receiver_push(receiver, (char *)samples + 5, 8 * SLOT - 5, ARENAPHY_NO_TIMESTAMP, &taken));
    assert(taken == 8 * SLOT - 5 && decoded(receiver) == 1 << 0);

    for (int i = 0; i < ANTENNAS * SLOT; i++) planes[i % 2][i / 2] = samples[4 * SLOT + i / 2][i % 2];
    const void *buffers[] = {planes[0], planes[1]};
    OK(arenaphy_receiver_push_planar(receiver, buffers, ANTENNAS, 4 * SLOT, 4 * SLOT, &taken));
    assert(taken == 4 * SLOT && decoded(receiver) == 1 << 4);

    FAILS(arenaphy_receiver_push(receiver, samples, 8, 7, &taken), INVALID, "went back");
    FAILS(arenaphy_receiver_push(receiver, samples, 8, -7, &taken), INVALID, "negative");
    FAILS(arenaphy_receiver_push(receiver, NULL, 8, -1, &taken), INVALID, "`samples` is null");
    FAILS(arenaphy_receiver_push_planar(receiver, buffers, 0, 4, -1, &taken), INVALID, "2 antennas");
    FAILS(arenaphy_receiver_commit(receiver, SIZE_MAX), INVALID, "room");
    FAILS(arenaphy_receiver_poll(receiver, false, NULL), INVALID, "`result` is null");
    FAILS(arenaphy_receiver_schedule(receiver, "{\"slot\":9}"), INVALID, "rnti");
    FAILS(arenaphy_receiver_finish(NULL), INVALID, "`receiver` is null");
    OK(arenaphy_receiver_finish(receiver));
    assert(decoded(receiver) == 0);
}

/* Three windows of a tone at a quarter of the rate. The second is too strong for f16. */
static void classify(const ArenaphyDevice *device) {
    enum { WINDOW = 256, CLASSES = 4, TONE = 1 };
    static float tone[3 * WINDOW][2];
    for (int i = 0; i < 3 * WINDOW; i++) tone[i][i % 2] = (i % 4 < 2 ? 1 : -1) * (i / WINDOW == 1 ? 1e7f : 1);

    ArenaphyConfig *config;
    ArenaphyReceiver *receiver;
    OK(arenaphy_config_parse("[classifier]\npath = 'examples/classifier/classifier.onnx'\nprecision = 'f16'", &config));
    OK(arenaphy_config_set_input(config, "cf32", 1, 0));
    OK(arenaphy_receiver_new(config, device, NULL, &receiver));
    for (unsigned window = 0; window < 3; window++) {
        const ArenaphyResult *result;
        size_t taken;
        OK(arenaphy_receiver_push(receiver, tone[window * WINDOW], sizeof tone / 3, ARENAPHY_NO_TIMESTAMP, &taken));
        OK(arenaphy_receiver_poll(receiver, true, &result));
        assert(taken == sizeof tone / 3 && result && result->position == window * WINDOW);
        if (window == 1) {
            assert(result->kind == ARENAPHY_KIND_FAULT && !result->checksum_ok && result->payload_bytes > 4);
            assert(!memcmp(result->payload + result->payload_bytes - 4, "Conv", 4));
        } else {
            assert(result->kind == ARENAPHY_KIND_WINDOW && result->payload_bytes == CLASSES * sizeof(float));
            assert(result->checksum_ok && ((const float *)result->payload)[TONE] > 0.9f);
        }
        OK(arenaphy_receiver_poll(receiver, true, &result));
        assert(!result);
    }
    arenaphy_receiver_free(receiver);
    arenaphy_config_free(config);
}

int main(int argc, char **argv) {
    assert(argc == 3 && strlen(arenaphy_version()) >= 5 && !*arenaphy_last_error());
    FILE *file = fopen(argv[2], "rb");
    assert(file && fread(samples, sizeof samples, 1, file) == 1);
    fclose(file);

    ArenaphyConfig *config;
    ArenaphyDevice *device;
    FAILS(arenaphy_config_parse("[nr]\nprb = 1", &config), INVALID, "prbs");
    FAILS(arenaphy_config_parse("\xff", &config), INVALID, "UTF-8");
    FAILS(arenaphy_device_open("tpu", 1, &device), INVALID, "no device");
    FAILS(arenaphy_device_open("cuda:99", 1, &device), FAILED, "");
    FAILS(arenaphy_device_adopt(0, NULL, NULL, &device), INVALID, "null");
    assert(!config && !device);
    OK(arenaphy_config_load(argv[1], &config));
    OK(arenaphy_device_open("cpu", 2, &device));

    classify(device);

    uint64_t planned;
    ArenaphyBudget *budget;
    ArenaphyReceiver *receiver, *second;
    OK(arenaphy_plan(config, device, &planned));
    OK(arenaphy_budget_new(planned, &budget));
    OK(arenaphy_receiver_new(config, device, budget, &receiver));
    FAILS(arenaphy_receiver_new(config, device, budget, &second), DOES_NOT_FIT, "short by");
    arenaphy_budget_free(budget);
    arenaphy_device_free(device);

    OK(arenaphy_receiver_reconfigure(receiver, config));
    OK(arenaphy_config_set_input(config, "cf32", 4, 0));
    FAILS(arenaphy_receiver_reconfigure(receiver, config), INVALID, "new receiver");
    arenaphy_config_free(config);
    stream(receiver);
    arenaphy_receiver_free(receiver);
    arenaphy_receiver_free(second);
    return 0;
}
