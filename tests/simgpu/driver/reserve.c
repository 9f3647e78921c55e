/* The slack of pools and graphs. A reserve grows in whole chunks and never fragments. */
#include "driver.h"

#define CHUNK (32 * MIB)

static bool resize(struct reserve *reserve, size_t size) {
    if (size < reserve->reserved)
        place_vacate(reserve->place, reserve->reserved - size);
    else if (!place_occupy(reserve->place, size - reserve->reserved))
        return false;
    if (reserve->of_pool && reserve->place.book == ON_DEVICE)
        ledger_move_pool_reserve(reserve->place.device, reserve->reserved, size);
    reserve->reserved = size;
    if (size > reserve->reserved_high)
        reserve->reserved_high = size;
    return true;
}

CUresult reserve_make_room(struct reserve *reserve, size_t size) {
    if (size > SIZE_MAX / 2)
        return ledger_out_of_memory(reserve->place);
    size_t needed = reserve->used + size;
    if (needed <= reserve->reserved)
        return CUDA_SUCCESS;
    /* A nearly full device still gives what it has. */
    if (resize(reserve, round_up(needed, CHUNK)) || resize(reserve, round_up(needed, GRANULE)))
        return CUDA_SUCCESS;
    return ledger_out_of_memory(reserve->place);
}

void reserve_use(struct reserve *reserve, size_t size) {
    reserve->used += size;
    if (reserve->used > reserve->used_high)
        reserve->used_high = reserve->used;
}

void reserve_return(struct reserve *reserve, size_t size) {
    reserve->used -= size;
}

void reserve_trim(struct reserve *reserve, size_t keep) {
    if (keep >= reserve->reserved)
        return;
    size_t size = round_up(keep > reserve->used ? keep : reserve->used, CHUNK);
    if (size < reserve->reserved)
        resize(reserve, size);
}
