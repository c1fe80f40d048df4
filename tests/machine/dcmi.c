/* A module that has ipmi_sim answer DCMI's Get Power Reading, which it lacks.
 * The watts are in the file "watts" of its working folder. Zero means that metering is off. */
#include <stdio.h>
#include <string.h>

#define DCMI 0xdc

typedef void handler(void *bmc, void *request, unsigned char *reply, unsigned *length, void *data);
void ipmi_emu_register_group_extension_handler(unsigned char group, handler *, void *data);

static void power_reading(void *bmc, void *request, unsigned char *reply, unsigned *length, void *data)
{
    unsigned watts = 0;
    FILE *file = fopen("watts", "r");
    if (file) {
        fscanf(file, "%u", &watts);
        fclose(file);
    }
    unsigned now_least_most_mean[] = {watts, 60, 700, 190};
    memset(reply, 0, *length = 19);
    reply[1] = DCMI;
    for (int at = 0; at < 4; at++) {
        reply[2 + 2 * at] = now_least_most_mean[at] & 0xff;
        reply[3 + 2 * at] = now_least_most_mean[at] >> 8;
    }
    reply[18] = watts ? 0x40 : 0;
}

int ipmi_sim_module_init(void *system, const char *options)
{
    ipmi_emu_register_group_extension_handler(DCMI, power_reading, NULL);
    return 0;
}
