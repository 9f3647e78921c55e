#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t setting(const char *variable, size_t fallback, size_t limit) {
    const char *text = getenv(variable);
    if (!text || !*text)
        return fallback;
    char *end;
    size_t value = strtoul(text, &end, 10);
    if (*end || value > limit) {
        /* Falling back would let a test pass on a machine other than the one it asked for. */
        fprintf(stderr, "simgpu: %s=%s is not a number from 0 to %zu\n", variable, text, limit);
        _Exit(2);
    }
    return value;
}

int machine_device_count(void) {
    return (int)setting("SIMGPU_DEVICES", 1, MAX_DEVICES);
}

size_t machine_capacity(void) {
    return setting("SIMGPU_MEM_MB", 16384, 1 << 20) * MIB;
}

size_t machine_context_overhead(void) {
    return setting("SIMGPU_CONTEXT_MB", 0, 1 << 20) * MIB;
}

int machine_pci_bus(int index) {
    return index + 1;
}

void machine_uuid(int index, char bytes[16]) {
    memset(bytes, 0x51, 16);
    bytes[15] = (char)index;
}

void machine_uuid_text(int index, char text[UUID_TEXT_SIZE]) {
    char bytes[16];
    machine_uuid(index, bytes);
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text += sprintf(text, "%s%02x", starts_group ? "-" : "", (unsigned char)bytes[i]);
    }
}

bool machine_flag(const char *variable) {
    const char *text = getenv(variable);
    return text && *text && strcmp(text, "0") != 0;
}

void trace(const char *event, const char *name) {
    if (machine_flag("SIMGPU_TRACE"))
        fprintf(stderr, "simgpu: %s %s\n", event, name);
}
