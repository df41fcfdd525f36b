/* Decodes raw samples from standard input, read straight into the receiver's own buffer.
 *
 *   cc receive.c $(pkg-config --cflags --libs arenaphy) -o receive
 *   ./receive receiver.toml ci16 ANTENNAS SAMPLE_RATE < samples */
#include <arenaphy.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(ArenaphyStatus status) {
    if (status == ARENAPHY_STATUS_OK) return;
    fprintf(stderr, "error: %s\n", arenaphy_last_error());
    exit(status);
}

static void print_results(ArenaphyReceiver *receiver, bool wait) {
    for (;;) {
        const ArenaphyResult *result;
        check(arenaphy_receiver_poll(receiver, wait, &result));
        if (!result) return;
        printf("%" PRIu64 " %s ", result->position, result->checksum_ok ? "ok" : "bad");
        for (size_t i = 0; i < result->payload_bytes; i++) printf("%02x", result->payload[i]);
        putchar('\n');
    }
}

int main(int argc, char **argv) {
    if (argc != 5) return fputs("usage: receive CONFIG FORMAT ANTENNAS SAMPLE_RATE\n", stderr), 2;
    size_t antennas = strtoul(argv[3], NULL, 10);
    size_t stride = antennas * (!strcmp(argv[2], "cf32") ? 8 : !strcmp(argv[2], "ci16") ? 4 : 2);

    ArenaphyConfig *config;
    ArenaphyDevice *device;
    ArenaphyReceiver *receiver;
    check(arenaphy_config_load(argv[1], &config));
    check(arenaphy_config_set_input(config, argv[2], antennas, atof(argv[4])));
    check(arenaphy_device_open("auto", 1, &device));
    check(arenaphy_receiver_new(config, device, NULL, &receiver));
    arenaphy_device_free(device);
    arenaphy_config_free(config);

    while (!feof(stdin) && !ferror(stdin)) {
        void *room;
        size_t samples;
        check(arenaphy_receiver_room(receiver, ARENAPHY_NO_TIMESTAMP, &room, &samples));
        check(arenaphy_receiver_commit(receiver, fread(room, stride, samples, stdin)));
        print_results(receiver, samples == 0);
    }
    check(arenaphy_receiver_finish(receiver));
    print_results(receiver, true);
    arenaphy_receiver_free(receiver);
    return ferror(stdin) != 0;
}
