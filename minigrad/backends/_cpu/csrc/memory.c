// The allocator of the arrays that ops make. It keeps freed buffers for reuse, because the page faults of fresh ones
// can cost a third of a training step, and it starts each at a cache line.
//
// Beyond ALWAYS_KEPT bytes, a buffer is kept only for twice as long as those of its size have had to wait for reuse.
// So a loop comes to keep all that it needs, and what a peak took goes back to the system.
#include <stdlib.h>

#include "common.h"
#include "runtime.h"
#include "system.h"

enum { LINE = 64, CLASSES = 4 * 64 };
enum { KEPT = 1 << 10, MAPPED = 1 << 16, MOST_IDLE = 1 << 30 };  // from these sizes on, in bytes
enum { ALWAYS_KEPT = 1 << 26, SWEEP_MILLISECONDS = 50 };
enum { MISSES_BY_CHANCE = 2 };  // a size that is wanted again only so often is not yet part of a loop
static const double LONGEST_WAIT = 10;  // seconds

// An array's data follows its Label. Below KEPT, malloc reuses memory well and the Label is all that we add.
typedef struct { struct Buffer *next; size_t size; } Label;
typedef struct Buffer { double idle_since; char padding[LINE - sizeof(double) - sizeof(Label)]; Label label; } Buffer;
INLINE Label *label_of(void *data) { return (Label *)data - 1; }

static struct {
    struct {
        Buffer *newest;
        uint64_t used;
        int trimmed, missed;
        double patience, expired;  // how long one may stay idle, and since when the last to stay too long had been
    } idle[CLASSES];
    int sweeping;
    uint64_t clock;
    size_t idle_bytes, lent_bytes, peak_bytes;
} buffers;

// Rounds a size up to one of four in its octave, so that near misses share buffers, and returns that one's number.
static int class_of(size_t *size) {
    size_t last = *size - 1;
    int shift = 61 - __builtin_clzll(last);
    *size = ((last >> shift) + 1) << shift;
    return 4 * shift + (last >> shift & 3);
}

static Buffer *from_system(size_t size) { return size < MAPPED ? new_aligned(LINE + size) : new_pages(LINE + size); }

static void to_system(Buffer *buffer) {
    if (buffer->label.size < MAPPED) free_aligned(buffer);
    else free_pages(buffer, LINE + buffer->label.size);
}

static Buffer *take_idle(int class) {
    Buffer *buffer = buffers.idle[class].newest;
    if (buffer) buffers.idle[class].newest = buffer->label.next, buffers.idle_bytes -= buffer->label.size;
    return buffer;
}

// Gives buffers back, those of the longest-unused size first, until at most `allowed` bytes are idle.
static void trim(size_t allowed) {
    while (buffers.idle_bytes > allowed) {
        int oldest = -1;
        for (int class = 0; class < CLASSES; class++)
            if (buffers.idle[class].newest && (oldest < 0 || buffers.idle[class].used < buffers.idle[oldest].used))
                oldest = class;
        buffers.idle[oldest].trimmed = 1;
        for (Buffer *buffer; buffers.idle_bytes > allowed && (buffer = take_idle(oldest));) to_system(buffer);
    }
}

static void expire(int class, Buffer *buffer) { buffers.idle[class].expired = buffer->idle_since, to_system(buffer); }

// The thread that gives buffers back while the program does something else, or nothing. It ends when it has no work.
static void sweep(void) {
    for (int more = 1; more;) {
        sleep_for(SWEEP_MILLISECONDS);
        lock(BUFFERS_LOCK);
        double time = now();
        more = 0;
        for (int class = CLASSES - 1; class >= 0; class--)
            for (Buffer **link = &buffers.idle[class].newest, *buffer; (buffer = *link);) {
                if (buffers.idle_bytes <= ALWAYS_KEPT || buffer->label.size < MAPPED) break;
                if (time - buffer->idle_since > buffers.idle[class].patience)
                    *link = buffer->label.next, buffers.idle_bytes -= buffer->label.size, expire(class, buffer);
                else
                    link = &buffer->label.next, more = 1;
            }
        buffers.sweeping = more;
        unlock(BUFFERS_LOCK);
    }
}

void forget_sweeper(void) { buffers.sweeping = 0; }

static void learn_patience(int class) {
    double waited = now() - buffers.idle[class].expired;
    if (waited > LONGEST_WAIT)
        buffers.idle[class].missed = 0;
    else if (buffers.idle[class].missed < MISSES_BY_CHANCE)
        buffers.idle[class].missed++;
    else
        buffers.idle[class].patience = MAX(buffers.idle[class].patience, 2 * waited + 0.1);
    buffers.idle[class].expired = 0;
}

static void *lend(size_t asked, int zeroed) {
    if (asked < KEPT) {
        Label *label = zeroed ? calloc(1, sizeof *label + asked) : malloc(sizeof *label + asked);
        return label ? label->size = asked, label + 1 : NULL;
    }
    size_t size = asked;
    if (size > PTRDIFF_MAX / 2) return NULL;
    int class = class_of(&size);
    if (size > MOST_IDLE) size = asked;  // it will not be kept
    lock(BUFFERS_LOCK);
    Buffer *buffer = size > MOST_IDLE ? NULL : take_idle(class);
    if (!buffer) {
        if (buffers.idle[class].expired) learn_patience(class);
        size_t lent = buffers.lent_bytes + size, peak = MAX(buffers.peak_bytes, lent);
        // A size that was given back and is wanted again shows that a step's sizes need more room.
        trim(peak + peak / 2 + buffers.idle[class].trimmed * peak - lent);
        if (!(buffer = from_system(size))) trim(0), buffer = from_system(size);
        if (buffer) buffer->label.size = size, buffers.peak_bytes = peak;
        zeroed = zeroed && size < MAPPED;  // fresh pages are zero
    }
    if (buffer) buffers.lent_bytes += size;
    unlock(BUFFERS_LOCK);
    return !buffer ? NULL : zeroed ? memset(buffer + 1, 0, asked) : buffer + 1;
}

void take_back(void *context, void *data, size_t asked) {
    if (!data) return;
    size_t size = label_of(data)->size;
    if (size < KEPT) return free(label_of(data));
    Buffer *buffer = (Buffer *)data - 1;
    lock(BUFFERS_LOCK);
    buffers.lent_bytes -= size;
    int surplus = size >= MAPPED && buffers.idle_bytes + size > ALWAYS_KEPT, class = class_of(&size);
    if (size >= MAPPED) buffer->idle_since = now();
    if (buffers.idle_bytes + size > MOST_IDLE) {
        to_system(buffer);
    } else if (surplus && !buffers.idle[class].patience) {
        expire(class, buffer);
    } else {
        if (surplus && !buffers.sweeping) buffers.sweeping = start_thread(sweep);
        buffer->label.next = buffers.idle[class].newest;
        buffers.idle[class].newest = buffer, buffers.idle[class].used = ++buffers.clock, buffers.idle_bytes += size;
    }
    unlock(BUFFERS_LOCK);
}

void *lend_any(void *context, size_t size) { return lend(size, 0); }
void *lend_zeros(void *context, size_t count, size_t each) { return lend(count * each, 1); }
void *exchange(void *context, void *old, size_t size) {
    void *data = lend(size, 0);
    if (data && old) memcpy(data, old, MIN(size, label_of(old)->size)), take_back(context, old, 0);
    return data;
}

void *mg_borrow_bytes(Long bytes) { return SANITIZED ? malloc(bytes) : lend(bytes, 0); }
void mg_give_back(void *buffer) { SANITIZED ? free(buffer) : take_back(NULL, buffer, 0); }

void release_idle(void) {
    lock(BUFFERS_LOCK);
    trim(0);
    buffers.peak_bytes = buffers.lent_bytes;
    for (int class = 0; class < CLASSES; class++) buffers.idle[class].trimmed = 0;
    unlock(BUFFERS_LOCK);
}
