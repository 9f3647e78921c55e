/* The driver's internals. One lock guards all of them; ENTER takes it. */
#pragma once

/* Makes cuda.h declare every version of a function under its real symbol name. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include "../common/generated.h"
#include "../common/machine.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define GRANULE (2 * MIB)

#define REQUIRE(condition, error)                                                                  \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return CUDA_ERROR_##error;                                                             \
    } while (0)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS)                                                               \
            return result_;                                                                        \
    } while (0)

/* Opens an entry point: fails before cuInit, and holds the lock to the end of the scope. */
#define ENTER()                                                                                    \
    REQUIRE(driver_ready(), NOT_INITIALIZED);                                                      \
    __attribute__((cleanup(driver_leave))) const char *outer_call_ = driver_enter(__func__)

static inline size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

/* init.c */
bool driver_ready(void);
const char *driver_enter(const char *call);
void driver_leave(const char **outer_call);
const char *driver_current_call(void);

/* objects.c: every handle is the address of a struct that starts with a struct object. */
enum type {
    ARRAY,
    BLOCK,
    CAPTURE,
    CONTEXT,
    EVENT,
    EXECUTABLE,
    EXTERNAL_MEMORY,
    GRAPH,
    GREEN_CONTEXT,
    MIPMAP,
    NODE,
    PHYSICAL,
    POOL,
    RESERVATION,
    STREAM,
    TYPE_COUNT
};

struct object {
    enum type type;
    struct object *previous, *next;
    CUcontext owner;             /* The object ends with this context, if any. */
    void (*release)(void *self); /* Gives back what the object holds, if anything. */
};

void *object_new(enum type type, size_t size, CUcontext owner, void (*release)(void *));
void object_delete(void *object);
void objects_delete_owned_by(CUcontext owner);
bool object_is(const void *handle, enum type type);
void *object_first(enum type type);

#define FOR_EACH(pointer_type, name, type)                                                         \
    for (pointer_type name = object_first(type); name; name = (void *)name->object.next)

/* An ordered set of pointers. */
struct list {
    void **items;
    size_t count;
};

bool list_has(const struct list *list, const void *item);
void list_add(struct list *list, void *item);
void list_add_all(struct list *list, const struct list *more);
void list_clear(struct list *list);

/* device.c */
void devices_discover(void);
int device_count(void);
bool device_exists(CUdevice device);
int device_physical_index(CUdevice device);
CUdevice device_with_physical_index(int index); /* Or CU_DEVICE_INVALID, if it is hidden. */

/* capacity.c: what really fills a device, reserves and contexts included. */
void capacity_start(void);
size_t capacity_total(void);
size_t capacity_free(CUdevice device);
bool capacity_occupy(CUdevice device, size_t size);
void capacity_vacate(CUdevice device, size_t size);
bool capacity_add_context(CUdevice device);
void capacity_remove_context(CUdevice device);

/* ledger.c: requested bytes. */
struct place {
    enum { ON_DEVICE, MANAGED, PINNED, BORROWED } book;
    CUdevice device;
};

struct counters {
    size_t capture_violations, contexts_created, synchronizes;
};
extern struct counters counters;

/* Brackets the last release of a primary context, whose frees are the teardown if none follow. */
void ledger_set_releasing(bool releasing);
/* The process goes on using the driver, so the releases so far were not its teardown. */
void ledger_forget_releases(void);
void ledger_charge(struct place place, size_t size);
void ledger_credit(struct place place, size_t size);
CUresult ledger_out_of_memory(struct place place);
void ledger_move_pool_reserve(CUdevice device, size_t from, size_t to);

/* place.c */
CUresult place_of(const CUmemLocation *location, CUmemAllocationType type, struct place *place);
bool place_occupy(struct place place, size_t size);
void place_vacate(struct place place, size_t size);
CUresult place_take(struct place place, size_t size); /* Occupies and charges. */
void place_give(struct place place, size_t size);

/* context.c */
struct CUctx_st {
    struct object object;
    CUdevice device;
    bool primary, active;
    int references;
    unsigned flags;
    CUstream legacy_stream;
    CUcontext parent; /* For a green context, the primary one, which owns its memory. */
};

CUcontext context_new(CUdevice device);
CUcontext context_top(void);
CUresult context_current(CUcontext *context); /* The one that owns new resources. */

/* pages.c: the host memory that plays device memory. */
struct backing {
    int pid, file; /* Another process reaches the bytes through /proc/PID/fd/FILE. */
    size_t offset, size;
};

CUdeviceptr pages_new(size_t size, size_t alignment, bool accessible);
void pages_replace(CUdeviceptr address, size_t size, bool accessible);
void pages_delete(CUdeviceptr address, size_t size);
bool backing_new(struct backing *backing, size_t size);
bool backing_map(const struct backing *backing, CUdeviceptr address, size_t size);
void backing_delete(const struct backing *backing);

/* blocks.c: the unified address space. */
enum block_kind {
    PLAIN,
    HOST_ALLOCATED,
    HOST_REGISTERED,
    POOLED,
    GRAPH_OWNED,
    MAPPING,
    IPC_OPENED,
    IMPORTED
};

struct block {
    struct object object;
    enum block_kind kind;
    CUdeviceptr address;
    size_t size;
    struct place place;
    CUmemoryPool pool;         /* POOLED */
    struct physical *physical; /* MAPPING */
    struct backing backing;    /* IPC_OPENED, and any block once exported */
    int references;            /* IPC_OPENED, GRAPH_OWNED */
    bool live, has_free_node;  /* GRAPH_OWNED */
};

struct block *block_new(struct block fields, CUcontext owner, void (*release)(void *));
void block_forget(struct block *block); /* Every release function ends with this. */
struct block *block_overlapping(CUdeviceptr address, size_t size);
struct block *block_at(CUdeviceptr address);

/* memory.c */
CUresult memory_free(CUdeviceptr address);

/* reserve.c: memory set aside in chunks, of which allocations use a part. */
struct reserve {
    struct place place;
    cuuint64_t used, used_high, reserved, reserved_high;
    bool of_pool;
};

CUresult reserve_make_room(struct reserve *reserve, size_t size);
void reserve_use(struct reserve *reserve, size_t size);
void reserve_return(struct reserve *reserve, size_t size);
void reserve_trim(struct reserve *reserve, size_t keep);

/* pool.c */
struct CUmemPoolHandle_st {
    struct object object;
    CUmemPoolProps properties;
    struct reserve reserve;
    cuuint64_t release_threshold;
    int reuse_policies[3];
    bool is_default, is_current, destroyed;
};

CUmemoryPool pool_new(const CUmemPoolProps *properties, struct place place);
bool pool_exists(CUmemoryPool pool);
CUmemoryPool pool_current(CUdevice device);
CUresult pool_allocate(CUmemoryPool pool, size_t size, CUdeviceptr *address);
void pools_release_excess(void);

/* virtual.c */
struct physical {
    struct object object;
    CUmemAllocationProp properties;
    struct place place;
    struct backing backing;
    int references, mappings;
    bool exported;
};

struct physical *physical_new(const CUmemAllocationProp *properties, struct place place,
                              struct backing backing);
struct physical *physical_of(CUmemGenericAllocationHandle handle);
void physical_unmap(struct physical *physical);

/* sharing.c */
CUresult import_block(enum block_kind kind, struct backing backing, CUdevice device,
                      CUcontext owner, CUdeviceptr *address);

/* array.c */
CUresult mipmap_new(CUmipmappedArray *mipmap, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels,
                    bool borrowed);

/* work.c: one operation, run at once or kept in a graph. */
struct work {
    CUgraphNodeType type;
    union {
        struct {
            CUdeviceptr to, from;
            size_t size;
        } copy;
        struct {
            CUdeviceptr to;
            unsigned value;
            size_t width, count;
        } fill;
        CUDA_HOST_NODE_PARAMS host;
        struct block *block; /* Allocation and free nodes */
        CUgraph child;
    };
};

void work_run(const struct work *work);

/* stream.c */
struct CUstream_st {
    struct object object;
    CUcontext context;
    unsigned flags;
    int priority;
    unsigned long long id;
    bool per_thread;
    pthread_t thread;
    struct capture *capture;
    struct list frontier; /* During capture, the nodes that the next one depends on. */
};

CUstream stream_new(CUcontext context, unsigned flags, int priority);
CUresult stream_resolve(CUstream *stream);          /* Also turns default handles into streams. */
CUresult stream_resolve_for_work(CUstream *stream); /* Also applies the rules of capture. */
void synchronize(void);

/* capture.c */
struct capture {
    struct object object;
    CUgraph graph;
    CUstream origin;
    CUstreamCaptureMode mode;
    pthread_t thread;
    cuuint64_t id;
    bool invalidated;
};

CUresult capture_violation(struct capture *capture, CUresult error);
CUresult capture_forbid_unsafe_call(void);
CUresult capture_forbid_in_context(CUcontext context);
struct capture *capture_blocking(CUstream stream);
CUresult capture_add(CUstream stream, struct work work);
void capture_abandon(CUstream stream);

/* graph.c */
struct CUgraph_st {
    struct object object;
    struct list nodes;
    bool embedded;        /* Owned by a child graph node. */
    CUgraphExec instance; /* Of a graph with memory nodes there may be only one. */
};

struct CUgraphNode_st {
    struct object object;
    CUgraph graph;
    struct list dependencies;
    struct work work;
};

CUgraphNode graph_add(CUgraph graph, const struct list *dependencies, struct work work);
bool graph_has_memory_nodes(CUgraph graph);
void graph_add_with_ancestors(struct list *order, CUgraphNode node);

/* graph_launch.c */
void executable_forget_graph(CUgraphExec executable);

/* graph_memory.c: an allocation's address is fixed with its node; launches bring it to life. */
CUresult graph_block_new(struct place place, size_t size, struct block **block);
CUresult graph_block_claim_free(CUdeviceptr address, struct block **block);
void graph_block_drop(struct block *block);
CUresult graph_memory_make_room(CUdevice device, size_t size);
void graph_block_allocate(struct block *block);
void graph_block_free(struct block *block);

static inline bool work_has_block(const struct work *work) {
    return work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || work->type == CU_GRAPH_NODE_TYPE_MEM_FREE;
}
