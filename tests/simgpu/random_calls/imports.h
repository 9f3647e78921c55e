/* Memory that the program uses and does not own. */
#pragma once
#include "pools.h"
#include "virtual.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define EXPORTS 3
#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static CUipcMemHandle exported[EXPORTS];
static int exporter_socket;
static pid_t exporter;

/* The other process: exports blocks over its standard input, and holds them until that closes. */
static int run_exporter(void) {
    for (int i = 0; i < EXPORTS; i++) {
        void *pointer;
        CHECK(cudaMalloc(&pointer, (i + 1) * 100000));
        CHECK(cuIpcGetMemHandle(&exported[i], (CUdeviceptr)pointer));
    }
    char byte;
    return write(0, exported, sizeof exported) != sizeof exported || read(0, &byte, 1) != 0;
}

/* It runs with no preload and no ledger, so that a run is still one process to both. */
static void start_exporter(void) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    char *environment[4] = {0}, **next = environment;
    const char *inherited[] = {"LD_LIBRARY_PATH=", "SIMGPU_DEVICES=", "CUDA_VISIBLE_DEVICES="};
    for (char **variable = environ; *variable && next < environment + 3; variable++)
        for (int i = 0; i < 3; i++)
            if (strncmp(*variable, inherited[i], strlen(inherited[i])) == 0)
                *next++ = *variable;
    posix_spawn_file_actions_t actions;
    CHECK(posix_spawn_file_actions_init(&actions));
    CHECK(posix_spawn_file_actions_adddup2(&actions, ends[1], 0));
    CHECK(posix_spawn(&exporter, "/proc/self/exe", &actions, NULL,
                      (char *[]){"random_calls", "exporter", NULL}, environment));
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    exporter_socket = ends[0];
    EXPECT(sizeof exported, recv(exporter_socket, exported, sizeof exported, MSG_WAITALL));
}

static void stop_exporter(void) {
    if (!exporter)
        return;
    close(exporter_socket);
    waitpid(exporter, NULL, 0);
}

static void close_ipc(struct item *item) {
    CALL(cuIpcCloseMemHandle(item->address), cudaIpcCloseMemHandle(item->pointer));
}

static void open_ipc(void) {
    if (!exporter)
        start_exporter();
    union {
        CUipcMemHandle driver;
        cudaIpcMemHandle_t runtime;
    } handle = {exported[below(EXPORTS)]};
    struct item item = {close_ipc, .owner = current};
    CALL(cuIpcOpenMemHandle(&item.address, handle.driver, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
         cudaIpcOpenMemHandle(&item.pointer, handle.runtime, cudaIpcMemLazyEnablePeerAccess));
    keep(item);
}

static void import_handle(void) {
    struct item original = new_handle(), item = {release_handle, .size = original.size};
    int descriptor;
    CHECK(cuMemExportToShareableHandle(&descriptor, original.handle, BY_DESCRIPTOR, 0));
    CHECK(
        cuMemImportFromShareableHandle(&item.handle, (void *)(intptr_t)descriptor, BY_DESCRIPTOR));
    close(descriptor);
    item.charges[0] = charge(&no_book, item.size);
    keep(original);
    keep(item);
}

/* All in one step, since the importer must free its pointer before the exporter does. */
static void import_from_pool(void) {
    CUmemoryPool imported,
        pool = new_pool(&(CUmemPoolProps){CU_MEM_ALLOCATION_TYPE_PINNED, BY_DESCRIPTOR,
                                          on_device(current->device)});
    struct item original = {free_now_or_in_order, .size = 1 + below(MIB)}, alias = {0};
    CALL(cuMemAllocFromPoolAsync(&original.address, original.size, pool, NULL),
         cudaMallocFromPoolAsync(&original.pointer, original.size, pool, NULL));
    original.charges[0] = charge(&device_books[current->device], original.size);
    int descriptor;
    CUmemPoolPtrExportData data;
    CALL(cuMemPoolExportToShareableHandle(&descriptor, pool, BY_DESCRIPTOR, 0),
         cudaMemPoolExportToShareableHandle(&descriptor, pool, cudaMemHandleTypePosixFileDescriptor,
                                            0));
    void *shareable = (void *)(intptr_t)descriptor;
    CALL(cuMemPoolImportFromShareableHandle(&imported, shareable, BY_DESCRIPTOR, 0),
         cudaMemPoolImportFromShareableHandle(&imported, shareable,
                                              cudaMemHandleTypePosixFileDescriptor, 0));
    close(descriptor);
    CALL(cuMemPoolExportPointer(&data, original.address),
         cudaMemPoolExportPointer((void *)&data, original.pointer));
    CALL(cuMemPoolImportPointer(&alias.address, imported, &data),
         cudaMemPoolImportPointer(&alias.pointer, imported, (void *)&data));
    free_now_or_in_order(&alias);
    destroy_pool(&(struct item){.pointer = imported});
    destroy_pool(&(struct item){.pointer = pool});
    keep(original);
}

static void import_external(void) {
    int file = memfd_create("external", MFD_CLOEXEC);
    CHECK(ftruncate(file, MIB));
    union {
        CUexternalMemory driver;
        cudaExternalMemory_t runtime;
    } memory;
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC handle = {
        CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, {file}, MIB};
    struct cudaExternalMemoryHandleDesc runtime_handle = {
        cudaExternalMemoryHandleTypeOpaqueFd, {file}, MIB};
    CALL(cuImportExternalMemory(&memory.driver, &handle),
         cudaImportExternalMemory(&memory.runtime, &runtime_handle));
    struct item item = {free_now, .owner = current};
    if (one_in(2)) {
        CUDA_EXTERNAL_MEMORY_BUFFER_DESC buffer = {.size = MIB};
        struct cudaExternalMemoryBufferDesc runtime_buffer = {.size = MIB};
        CALL(cuExternalMemoryGetMappedBuffer(&item.address, memory.driver, &buffer),
             cudaExternalMemoryGetMappedBuffer(&item.pointer, memory.runtime, &runtime_buffer));
    } else {
        struct shape shape = random_shape(0);
        CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC image = {.arrayDesc = shape.driver,
                                                           .numLevels = 1};
        struct cudaExternalMemoryMipmappedArrayDesc runtime_image = {
            .formatDesc = shape.channels, .extent = shape.extent, .numLevels = 1};
        union {
            CUmipmappedArray driver;
            cudaMipmappedArray_t runtime;
        } mipmap;
        CALL(cuExternalMemoryGetMappedMipmappedArray(&mipmap.driver, memory.driver, &image),
             cudaExternalMemoryGetMappedMipmappedArray(&mipmap.runtime, memory.runtime,
                                                       &runtime_image));
        item = (struct item){destroy_mipmap, .pointer = mipmap.driver, .owner = current};
    }
    CALL(cuDestroyExternalMemory(memory.driver), cudaDestroyExternalMemory(memory.runtime));
    keep(item);
}

static void create_multicast(void) {
    struct item item = {release_handle, .size = GRANULE};
    CHECK(cuMulticastCreate(&item.handle, &(CUmulticastObjectProp){device_count, item.size}));
    item.charges[0] = charge(&no_book, item.size);
    keep(item);
}
