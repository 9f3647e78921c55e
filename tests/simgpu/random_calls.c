/* random_calls SEED STEPS [driver|runtime]
 *
 * Makes a seeded random sequence of the calls that own memory, on all devices, and prints what the
 * ledger should then say. What it still holds at the end, it leaves allocated. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define CUDA_ENABLE_DEPRECATED

#include "random_calls/contexts.h"
#include "random_calls/graphs.h"
#include "random_calls/imports.h"

static void give_back_something(void) {
    struct item *item = pick(NULL);
    if (!item)
        return;
    item->give_back(item);
    forget(item);
}

static const struct {
    void (*run)(void);
    size_t weight;
} actions[] = {
    {give_back_something, 60}, {allocate_plain, 10},
    {allocate_pitched, 3},     {allocate_managed, 4},
    {allocate_pinned, 4},      {register_host_memory, 2},
    {create_array, 3},         {create_mipmap, 2},
    {fail_to_allocate, 1},     {fail_to_free, 1},
    {create_pool, 2},          {allocate_in_order, 7},
    {allocate_from_pool, 6},   {adjust_pool, 2},
    {synchronize, 2},          {create_handle, 3},
    {map_handle, 3},           {map_and_release, 2},
    {retain_handle, 2},        {create_unbacked_array, 2},
    {create_graph, 4},         {launch_graph, 8},
    {trim_graph_memory, 1},    {open_ipc, 2},
    {import_handle, 1},        {import_from_pool, 1},
    {import_external, 1},      {create_multicast, 1},
    {create_context, 2},       {borrow_context, 1},
    {end_context, 2},
};

static void step(void) {
    make_current(random_context());
    /* No action keeps more items than a graph has buffers. */
    if (free_slots() < MAX_BUFFERS) {
        give_back_something();
        return;
    }
    size_t total = 0, action = 0;
    for (size_t i = 0; i < sizeof actions / sizeof *actions; i++)
        total += actions[i].weight;
    for (size_t draw = below(total); draw >= actions[action].weight; action++)
        draw -= actions[action].weight;
    actions[action].run();
}

static void print_books(const struct book *books, int count) {
    for (const struct book *book = books; book < books + count; book++)
        printf("%s{\"live\":%zu,\"peak\":%zu,\"allocs\":%zu,\"frees\":%zu,\"ooms\":%zu}",
               book > books ? "," : "", book->live, book->peak, book->allocs, book->frees,
               book->ooms);
}

static void print_tally(void) {
    printf("{\"devices\":[");
    print_books(device_books, device_count);
    printf("],\"managed\":[");
    print_books(managed_books, device_count);
    printf("],\"pinned\":");
    print_books(&pinned_book, 1);
    printf(",\"capture_violations\":0,\"contexts_created\":%zu,\"synchronizes\":%zu}\n",
           contexts_created, synchronizes);
}

static bool parse_number(const char *text, uint64_t *number) {
    char *end;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "exporter") == 0)
        return run_exporter();
    const char *api = argc == 4 ? argv[3] : "driver";
    use_runtime = strcmp(api, "runtime") == 0;
    uint64_t steps;
    if (argc < 3 || argc > 4 || !parse_number(argv[1], &random_state) ||
        !parse_number(argv[2], &steps) || (!use_runtime && strcmp(api, "driver") != 0)) {
        fprintf(stderr, "usage: random_calls SEED STEPS [driver|runtime]\n");
        return 2;
    }
    if (!use_runtime)
        CHECK(cuInit(0));
    CALL(cuDeviceGetCount(&device_count), cudaGetDeviceCount(&device_count));
    for (int device = 0; device < device_count; device++)
        open_primary(device);
    while (steps-- > 0)
        step();
    stop_exporter();
    print_tally();
    return 0;
}
