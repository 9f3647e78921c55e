/* The register of handles. Their memory is reused, as a real driver's is, so a tool that keeps
 * a dead handle meets it again under a new meaning. */
#include "driver.h"

#include <search.h>

static struct object *newest[TYPE_COUNT];
static void *by_address;

static int compare_addresses(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void *object_new(enum type type, size_t size, CUcontext owner, void (*release)(void *)) {
    struct object *object = calloc(1, size);
    if (!object || !tsearch(object, &by_address, compare_addresses))
        abort();
    *object =
        (struct object){.type = type, .next = newest[type], .owner = owner, .release = release};
    if (object->next)
        object->next->previous = object;
    return newest[type] = object;
}

void object_delete(void *handle) {
    struct object *object = handle;
    if (object->release)
        object->release(object);
    if (object->next)
        object->next->previous = object->previous;
    if (object->previous)
        object->previous->next = object->next;
    else
        newest[object->type] = object->next;
    tdelete(object, &by_address, compare_addresses);
    free(object);
}

void objects_delete_owned_by(CUcontext owner) {
    for (int type = 0; type < TYPE_COUNT; type++) {
        for (struct object *object = newest[type], *next; object; object = next) {
            next = object->next;
            if (object->owner == owner)
                object_delete(object);
        }
    }
}

bool object_is(const void *handle, enum type type) {
    return tfind(handle, &by_address, compare_addresses) &&
           ((const struct object *)handle)->type == type;
}

void *object_first(enum type type) {
    return newest[type];
}

bool list_has(const struct list *list, const void *item) {
    for (size_t i = list->count; i-- > 0;)
        if (list->items[i] == item)
            return true;
    return false;
}

void list_add(struct list *list, void *item) {
    if (list_has(list, item))
        return;
    list->items = reallocarray(list->items, list->count + 1, sizeof item);
    if (!list->items)
        abort();
    list->items[list->count++] = item;
}

void list_add_all(struct list *list, const struct list *more) {
    for (size_t i = 0; i < more->count; i++)
        list_add(list, more->items[i]);
}

void list_clear(struct list *list) {
    free(list->items);
    *list = (struct list){0};
}
