// Runs a fused loop: a list of instructions, each over a block of elements so small that their values stay in L1.
// executor/loops.py plans it, and fills these structures.
#include "copy.h"

enum { APPLY, APPLY_ONCE, GATHER, SCATTER, SUM_FLOAT, SUM_DOUBLE, SUM_INTEGER };

// An operand's way through a block, from the slowest axis. `inner` elements of the block lie in each step of an axis.
typedef struct { Long inner, step; } Stride;

// `out` and `in` are places: first the operands, and then the buffers. Only those that move data have `strides`.
typedef struct { Long kind; Primitive *function; Long out, in[4], item, axes; const Stride *strides; } Instruction;

// A sum is made in doubles or 64-bit integers. If tasks would share its elements, each has a copy of its own.
typedef struct { Long workspace, out, count, copies, is_float; Primitive *cast; } Total;

// A block has up to `rows` indices of the last of the `axes`, and all `inner` elements of each.
typedef struct {
    Long axes, rows, inner, blocks, each, work, scratch;
    const Long *sizes;
    Long operands;
    const Long *steps;  // in bytes: each operand's along each axis, and then from task to task
    Long buffers;
    const Long *offsets;
    Long setup, count;  // the first instructions give the same in every block, and so run once in a task
    const Instruction *instructions;
    Long total_count;
    const Total *totals;
} Loop;

typedef struct { const Loop *loop; Array **operands; } Job;

#define ADD_UP(name, Wide, Narrow)                                                                         \
    static void name(Wide *sums, Long row_step, Long step, const Narrow *x, Long rows, Long n) {           \
        if (!row_step && step == 1)                                                                        \
            for (; rows >= 4; rows -= 4, x += 4 * n) {                                                     \
                _Pragma("omp simd") for (Long j = 0; j < n; j++)                                           \
                    sums[j] += ((Wide)x[j] + x[n + j]) + ((Wide)x[2 * n + j] + x[3 * n + j]);              \
            }                                                                                              \
        for (Long row = 0; row < rows; row++, sums += row_step, x += n) {                                  \
            Wide sum = 0;                                                                                  \
            if (step == 1) {                                                                               \
                _Pragma("omp simd") for (Long j = 0; j < n; j++) sums[j] += x[j];                          \
            } else if (step) {                                                                             \
                for (Long j = 0; j < n; j++) sums[j * step] += x[j];                                       \
            } else {                                                                                       \
                _Pragma("omp simd reduction(+ : sum)") for (Long j = 0; j < n; j++) sum += x[j];           \
                *sums += sum;                                                                              \
            }                                                                                              \
        }                                                                                                  \
    }
ADD_UP(add_floats, double, float)
ADD_UP(add_doubles, double, double)
ADD_UP(add_integers, uint64_t, uint64_t)

INLINE void move_matrix(int item, int gathers, char *operand, Long row, Long step, char *block, Long rows, Long n) {
    if (gathers) copy_matrix(item, block, n, 1, operand, row, step, rows, n);
    else copy_matrix(item, operand, row, step, block, n, 1, rows, n);
}

// Moves `n` elements between a contiguous block and an operand, or adds them to a sum.
static void move(const Instruction *i, const Stride *stride, Long axes, char *operand, char *block, Long n) {
    if (axes > 2) {
        Long bytes = stride->step * (i->kind >= SUM_FLOAT ? 8 : i->item);
        for (Long done = 0; done < n; done += stride->inner, operand += bytes)
            move(i, stride + 1, axes - 1, operand, block + done * i->item, stride->inner);
        return;
    }
    Long rows = 1, row = 0, step = stride[axes - 1].step, gathers = i->kind == GATHER;
    if (axes == 2) rows = (uint32_t)n / (uint32_t)stride->inner, n = stride->inner, row = stride->step;
    if (i->kind == SUM_FLOAT) add_floats((double *)operand, row, step, (float *)block, rows, n);
    else if (i->kind == SUM_DOUBLE) add_doubles((double *)operand, row, step, (double *)block, rows, n);
    else if (i->kind == SUM_INTEGER) add_integers((uint64_t *)operand, row, step, (uint64_t *)block, rows, n);
    else if (i->item == 4) move_matrix(4, gathers, operand, row, step, block, rows, n);
    else if (i->item == 8) move_matrix(8, gathers, operand, row, step, block, rows, n);
    else if (i->item == 2) move_matrix(2, gathers, operand, row, step, block, rows, n);
    else move_matrix(1, gathers, operand, row, step, block, rows, n);
}

INLINE void run(const Instruction *i, const Instruction *end, char *const *at, Long n) {
    for (; i < end; i++)
        if (i->kind <= APPLY_ONCE)
            i->function(i->kind == APPLY ? n : 1, at[i->out], at[i->in[0]], at[i->in[1]], at[i->in[2]], at[i->in[3]]);
        else if (i->kind == GATHER)
            move(i, i->strides, i->axes, at[i->in[0]], at[i->out], n);
        else
            move(i, i->strides, i->axes, at[i->out], at[i->in[0]], n);
}

static void run_blocks(const void *job, Long task, float *scratch) {
    const Loop *l = ((const Job *)job)->loop;
    Array **operands = ((const Job *)job)->operands;
    Long last = l->axes - 1, first = task * l->each, across = pieces(l->sizes[last], l->rows), index[MOST_AXES];
    char *at[l->operands + l->buffers];
    index[last] = first % across * l->rows;
    for (Long axis = last - 1, rest = first / across; axis >= 0; rest /= l->sizes[axis--])
        index[axis] = rest % l->sizes[axis];
    for (Long i = 0; i < l->operands; i++) {
        at[i] = (char *)operands[i]->data + task * l->steps[l->axes * l->operands + i];
        for (Long axis = 0; axis <= last; axis++) at[i] += index[axis] * l->steps[axis * l->operands + i];
    }
    for (Long i = 0; i < l->buffers; i++) at[l->operands + i] = (char *)scratch + l->offsets[i];
    const Instruction *body = l->instructions + l->setup;
    run(l->instructions, body, at, l->rows * l->inner);
    for (Long left = MIN(l->each, l->blocks - first); left; left--) {
        Long rows = MIN(l->rows, l->sizes[last] - index[last]);
        run(body, l->instructions + l->count, at, rows * l->inner);
        for (Long axis = last, moved = rows; axis >= 0; axis--, moved = 1) {
            int wraps = (index[axis] += moved) == l->sizes[axis];
            if (wraps) moved -= index[axis], index[axis] = 0;
            for (Long i = 0; i < l->operands; i++) at[i] += moved * l->steps[axis * l->operands + i];
            if (!wraps) break;
        }
    }
}

// `plan` is the address of a Loop.
KERNEL loop(uint64_t plan, List *operands) {
    const Loop *l = (const Loop *)plan;
    REQUIRE(operands->length == l->operands);
    const Total *end = l->totals + l->total_count;
    for (const Total *t = l->totals; t < end; t++)
        memset(operands->items[t->workspace]->data, 0, 8 * t->count * t->copies);
    int status = mg_parallel(run_blocks, &(Job){l, operands->items}, pieces(l->blocks, l->each), l->scratch, l->work);
    for (const Total *t = l->totals; t < end && status == OK; t++) {
        void *sums = operands->items[t->workspace]->data;
        if (t->is_float) add_doubles(sums, 0, 1, (double *)sums + t->count, t->copies - 1, t->count);
        else add_integers(sums, 0, 1, (uint64_t *)sums + t->count, t->copies - 1, t->count);
        t->cast(t->count, operands->items[t->out]->data, sums, NULL, NULL, NULL);
    }
    return status;
}
