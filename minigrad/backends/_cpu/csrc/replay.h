// The head of every generated program: it runs a table of calls. See replay.py.
#include "common.h"
#include "functions.h"

typedef struct { int (*function)(void **slots); void **slots; } Call;
// Memory that is somewhere else in each run: `cell` gets the address of byte `offset` of one of the run's arrays.
typedef struct { char **cell; long array, offset; } Patch;
typedef struct { const Call *calls; long count; const Patch *patches; long patch_count, failed; } Stretch;

int replay(Stretch *stretch, List *arrays) {
    for (const Patch *p = stretch->patches; p < stretch->patches + stretch->patch_count; p++)
        *p->cell = (char *)arrays->items[p->array]->data + p->offset;
    for (long i = 0; i < stretch->count; i++) {
        int status = stretch->calls[i].function(stretch->calls[i].slots);
        if (status) return stretch->failed = i, status;
    }
    return OK;
}
