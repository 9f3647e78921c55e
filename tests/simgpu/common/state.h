/* What each process holds on each physical device, shared through the file SIMGPU_STATE. */
#pragma once
#include "machine.h"

#include <stdint.h>

#define MAX_PROCESSES 64

struct process_state {
    uint64_t pid;
    uint64_t bytes[MAX_DEVICES];
    uint64_t contexts[MAX_DEVICES];
};

/* This process's entry, to be updated in place. It is private if there is no state file. */
struct process_state *state_join(void);

/* Copies the entries of living processes, but not the one that this library joined with. */
int state_others(struct process_state others[MAX_PROCESSES]);

/* Their bytes on one device. */
uint64_t state_bytes_of_others(int index);
