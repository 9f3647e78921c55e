/* What the program holds, and its own tally of what the ledger should therefore say. */
#pragma once
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define GRANULE (2 * MIB)
#define MAX_DEVICES 16
#define MAX_CONTEXTS (MAX_DEVICES + 4)
#define MAX_ITEMS 256

static bool use_runtime;
static uint64_t random_state;

/* splitmix64, so that a seed means the same with every C library. */
static size_t below(size_t limit) {
    uint64_t z = random_state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) % limit;
}

static bool one_in(size_t count) {
    return below(count) == 0;
}

static size_t random_size(void) {
    return 1 + below((size_t)8 << below(21));
}

static void expect(int wanted, int got, const char *file, int line) {
    if (got == wanted)
        return;
    fprintf(stderr, "%s:%d: the call gave %d, not %d\n", file, line, got, wanted);
    exit(1);
}

#define EXPECT(wanted, call) expect(wanted, (int)(call), __FILE__, __LINE__)
#define CHECK(call) EXPECT(0, call)
#define EITHER(driver_call, runtime_call) (use_runtime ? (int)(runtime_call) : (int)(driver_call))
#define CALL(driver_call, runtime_call) CHECK(EITHER(driver_call, runtime_call))

/* A function or its twin for the per-thread default stream. */
#define TWIN(name)                                                                                 \
    ({                                                                                             \
        extern __typeof__(name) name##_ptsz;                                                       \
        one_in(2) ? name : name##_ptsz;                                                            \
    })

struct book {
    size_t live, peak, allocs, frees, ooms;
};

static int device_count;
static struct book device_books[MAX_DEVICES], managed_books[MAX_DEVICES], pinned_book, no_book;

/* Memory, which lasts as long as some item refers to it. */
struct charge {
    struct book *book;
    size_t size;
    int holders;
};

static struct charge *charge(struct book *book, size_t size) {
    book->allocs++;
    book->live += size;
    if (book->live > book->peak)
        book->peak = book->live;
    struct charge *charge = malloc(sizeof *charge);
    *charge = (struct charge){book, size, 1};
    return charge;
}

static struct charge *share(struct charge *charge) {
    charge->holders++;
    return charge;
}

static void drop(struct charge *charge) {
    if (!charge || --charge->holders > 0)
        return;
    charge->book->frees++;
    charge->book->live -= charge->size;
    free(charge);
}

/* The first device_count contexts are the primary ones. */
static struct context {
    CUcontext handle;
    int device;
    CUstream stream;
} contexts[MAX_CONTEXTS], *current;

#define MAX_CHARGES 3

/* Something that a later step will give back. */
struct item {
    void (*give_back)(struct item *); /* NULL in an empty slot */
    union {
        CUdeviceptr address;
        void *pointer;
        CUmemGenericAllocationHandle handle;
    };
    size_t size;
    struct context *owner; /* It ends with this context, if any. */
    struct charge *charges[MAX_CHARGES];
    void *detail;
};

static struct item items[MAX_ITEMS];

static int free_slots(void) {
    int count = 0;
    for (int i = 0; i < MAX_ITEMS; i++)
        count += !items[i].give_back;
    return count;
}

static void keep(struct item item) {
    struct item *slot = items;
    while (slot->give_back)
        slot++;
    *slot = item;
}

static void forget(struct item *item) {
    for (int i = 0; i < MAX_CHARGES; i++)
        drop(item->charges[i]);
    *item = (struct item){0};
}

/* A random item of one kind, or of any if that is NULL. */
static struct item *pick(void (*give_back)(struct item *)) {
    size_t start = below(MAX_ITEMS);
    for (size_t i = 0; i < MAX_ITEMS; i++) {
        struct item *item = &items[(start + i) % MAX_ITEMS];
        if (item->give_back && (!give_back || item->give_back == give_back))
            return item;
    }
    return NULL;
}

static struct context *random_context(void) {
    for (;;) {
        struct context *context = &contexts[below(MAX_CONTEXTS)];
        if (context->handle)
            return context;
    }
}

/* A default stream, or the stream of any context; gives that stream's device. */
static CUstream random_stream(int *device) {
    CUstream defaults[] = {NULL, NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    bool by_default = one_in(2);
    struct context *context = by_default ? current : random_context();
    if (device)
        *device = context->device;
    return by_default ? defaults[below(4)] : context->stream;
}

static CUmemLocation on_device(int device) {
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}
