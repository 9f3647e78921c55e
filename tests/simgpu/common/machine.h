/* The simulated hardware, as the environment describes it. Indices here are physical. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define MAX_DEVICES 16
#define MIB ((size_t)1 << 20)
#define DEVICE_NAME "Simulated GPU"
#define UUID_TEXT_SIZE 41

int machine_device_count(void);
size_t machine_capacity(void);
size_t machine_context_overhead(void);
int machine_pci_bus(int index);
void machine_uuid(int index, char bytes[16]);
void machine_uuid_text(int index, char text[UUID_TEXT_SIZE]);

/* Whether a variable is set to anything but "" or "0". */
bool machine_flag(const char *variable);

/* Prints "simgpu: EVENT NAME" if SIMGPU_TRACE is set. */
void trace(const char *event, const char *name);
