/* The driver's own account of requested bytes, written to SIMGPU_LEDGER at exit. */
#include "driver.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

struct book {
    size_t live, peak, allocs, frees, ooms, pool_reserved, pool_reserved_peak;
    /* The frees by which the process ended: releases of primary contexts that nothing followed. */
    size_t teardown_bytes, teardown_frees;
};

struct counters counters;
static struct book devices[MAX_DEVICES], managed[MAX_DEVICES], pinned, borrowed;
static bool is_releasing, has_releases;

static struct book *book_of(struct place place) {
    switch (place.book) {
    case ON_DEVICE:
        return &devices[place.device];
    case MANAGED:
        return &managed[place.device];
    case PINNED:
        return &pinned;
    default:
        return &borrowed;
    }
}

void ledger_set_releasing(bool releasing) {
    is_releasing = releasing;
    has_releases = true;
}

static void forget_releases(struct book *books, int count) {
    for (struct book *book = books; book < books + count; book++)
        book->teardown_bytes = book->teardown_frees = 0;
}

void ledger_forget_releases(void) {
    if (!has_releases)
        return;
    forget_releases(devices, MAX_DEVICES);
    forget_releases(managed, MAX_DEVICES);
    forget_releases(&pinned, 1);
    has_releases = false;
}

void ledger_charge(struct place place, size_t size) {
    struct book *book = book_of(place);
    ledger_forget_releases();
    book->allocs++;
    book->live += size;
    if (book->live > book->peak)
        book->peak = book->live;
}

void ledger_credit(struct place place, size_t size) {
    struct book *book = book_of(place);
    book->frees++;
    book->live -= size;
    if (is_releasing) {
        book->teardown_frees++;
        book->teardown_bytes += size;
    } else {
        ledger_forget_releases();
    }
}

CUresult ledger_out_of_memory(struct place place) {
    book_of(place)->ooms++;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

void ledger_move_pool_reserve(CUdevice device, size_t from, size_t to) {
    struct book *book = &devices[device];
    book->pool_reserved += to - from;
    if (book->pool_reserved > book->pool_reserved_peak)
        book->pool_reserved_peak = book->pool_reserved;
}

static void print_book(FILE *file, const struct book *book, bool has_pools) {
    fprintf(file, "{\"live\":%zu,\"peak\":%zu,\"allocs\":%zu,\"frees\":%zu,\"ooms\":%zu",
            book->live, book->peak, book->allocs, book->frees, book->ooms);
    fprintf(file, ",\"teardown_bytes\":%zu,\"teardown_frees\":%zu", book->teardown_bytes,
            book->teardown_frees);
    if (has_pools)
        fprintf(file, ",\"pool_reserved_peak\":%zu", book->pool_reserved_peak);
    fputc('}', file);
}

static void print_books(FILE *file, const char *name, const struct book *books) {
    fprintf(file, "\"%s\":[", name);
    for (int device = 0; device < device_count(); device++) {
        if (device > 0)
            fputc(',', file);
        print_book(file, &books[device], books == devices);
    }
    fputs("],", file);
}

static CUresult write_ledger(const char *pattern) {
    ENTER();
    char path[PATH_MAX];
    const char *pid = strstr(pattern, "%p");
    if (pid)
        snprintf(path, sizeof path, "%.*s%d%s", (int)(pid - pattern), pattern, getpid(), pid + 2);
    else
        snprintf(path, sizeof path, "%s", pattern);
    FILE *file = fopen(path, "we");
    if (!file) {
        fprintf(stderr, "simgpu: cannot write the ledger %s: %m\n", path);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    fputc('{', file);
    print_books(file, "devices", devices);
    print_books(file, "managed", managed);
    fputs("\"pinned\":", file);
    print_book(file, &pinned, false);
    fprintf(file, ",\"capture_violations\":%zu,\"contexts_created\":%zu,\"synchronizes\":%zu}\n",
            counters.capture_violations, counters.contexts_created, counters.synchronizes);
    fclose(file);
    return CUDA_SUCCESS;
}

__attribute__((destructor)) static void at_exit(void) {
    const char *pattern = getenv("SIMGPU_LEDGER");
    if (pattern && *pattern)
        write_ledger(pattern);
}
