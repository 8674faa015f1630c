// Reading and writing by arrays of indices.
#include "common.h"

enum { SHARE = 1 << 13 };

// The array is (outer, length, inner) and the values (outer, count, inner). Value i belongs at `places[i]`.
typedef struct {
    Real *array, *values;
    Long *places, outer, length, count, inner, each;
    enum { TAKE, PUT, ADD } mode;
} Lookup;

// Makes an index the last digit of each place. Returns where it stopped, or NULL if the index is out of range.
static Long *append_digit(Long *places, const char *index, const Long *shape, const Long *strides, int axes,
                          Long size) {
    if (axes > 1) {
        for (Long i = 0; places && i < *shape; i++)
            places = append_digit(places, index + i * *strides, shape + 1, strides + 1, axes - 1, size);
        return places;
    }
    Long n = axes ? *shape : 1, stride = axes ? *strides : 0, wrong = 0;
    for (Long i = 0; i < n; i++) {
        int64_t given = *(const int64_t *)(index + i * stride);
        uint64_t digit = given < 0 ? given + size : given;
        wrong |= digit >= (uint64_t)size;
        places[i] = (uint64_t)places[i] * size + digit;
    }
    return wrong ? NULL : places + n;
}

INLINE Long stride_from_end(const Array *x, int back) {
    return x->ndim >= back && x->shape[x->ndim - back] > 1 ? x->strides[x->ndim - back] : 0;
}

// Whether the last index only counts through a whole axis, as `gather` has it when its own index is expanded.
static int picks_rows(Array **indices, Long used, int back, Long size) {
    const Array *last = indices[used - 1];
    if (last->ndim < back || last->shape[last->ndim - back] != size || size_of(last) != size) return 0;
    for (Long i = 0; i < size; i++)
        if (*(int64_t *)((char *)last->data + i * stride_from_end(last, back)) != i) return 0;
    for (Long i = 0; i < used - 1; i++)
        if (stride_from_end(indices[i], back)) return 0;
    return 1;
}

INLINE void move(const Lookup *l, int mode, Long inner, Long block, Long first, Long end) {
    Real *array = l->array + block * l->length * inner, *values = l->values + (block * l->count + first) * inner;
    for (Long i = first; i < end; i++, values += inner) {
        Real *place = array + l->places[i] * inner;
        if (mode != ADD) copy_row(mode == TAKE ? values : place, mode == TAKE ? place : values, inner);
        else for (Long j = 0; j < inner; j++) place[j] += values[j];
    }
}

// Places may repeat, so a task that writes has whole blocks, and goes through them in order.
static void move_share(const void *job, Long index, Real *scratch) {
    const Lookup l = *(const Lookup *)job;
    Long at = index * l.each, stop = MIN(at + l.each, l.outer * l.count);
    for (Long block = at / l.count, first = at % l.count; at < stop; block++, first = 0) {
        Long end = MIN(l.count, first + stop - at);
        if (l.inner > 1) move(&l, l.mode, l.inner, block, first, end);
        else if (l.mode == TAKE) move(&l, TAKE, 1, block, first, end);
        else move(&l, l.mode, 1, block, first, end);
        at += end - first;
    }
}

// See Backend.take and Backend.put. Nothing is written if an index is out of range.
KERNEL look_up(Array *array, Long axis, List *indices, Array *values, Long mode) {
    REQUIRE(dense(array, array->code) && dense(values, array->code) && size_of(array) && size_of(values));
    Long parts = item_size(array->code) / sizeof(Real);  // what is only moved may be any whole number of Reals
    REQUIRE(parts && (array->code == REAL || mode != ADD));
    REQUIRE(mode >= TAKE && mode <= ADD && (mode == TAKE ? values : array)->flags & WRITABLE);
    Long used = indices->length, after = array->ndim - axis - used, rank = values->ndim - axis - after;
    REQUIRE(axis >= 0 && used > 0 && after >= 0 && rank >= 0);
    const Long *sizes = array->shape + axis, *picked = values->shape + axis;
    REQUIRE(!memcmp(array->shape, values->shape, axis * sizeof(Long)));
    REQUIRE(!memcmp(sizes + used, picked + rank, after * sizeof(Long)));
    for (Long i = 0; i < used; i++) {
        const Array *index = indices->items[i];
        REQUIRE(is_array(index, I64) && index->ndim <= rank);
        for (int back = 1; back <= index->ndim; back++)
            REQUIRE(index->shape[index->ndim - back] == 1 || index->shape[index->ndim - back] == picked[rank - back]);
    }
    Long kept = rank;
    while (used > 1 && kept && picked[kept - 1] == sizes[used - 1]
           && picks_rows(indices->items, used, rank - kept + 1, sizes[used - 1]))
        used--, kept--;
    while (kept && picked[kept - 1] == 1) kept--;
    Lookup l = {array->data, values->data, .outer = 1, .length = 1, .count = 1, .mode = mode};
    for (Long i = 0; i < axis; i++) l.outer *= array->shape[i];
    for (Long i = 0; i < used; i++) l.length *= sizes[i];
    for (Long i = 0; i < kept; i++) l.count *= picked[i];
    l.inner = size_of(array) / l.outer / l.length * parts;
    l.each = mode == TAKE ? pieces(SHARE, l.inner) : l.count * pieces(SHARE, l.count * l.inner);
    Long size = size_of(values) * parts;
    int overlaps = l.values < l.array + size_of(array) * parts && l.array < l.values + size;
    REQUIRE(mode != TAKE || !overlaps);
    if (!(l.places = mg_borrow_bytes(l.count * sizeof(Long) + overlaps * size * sizeof(Real)))) return NO_MEMORY;
    if (overlaps) l.values = memcpy(l.places + l.count, l.values, size * sizeof(Real));
    memset(l.places, 0, l.count * sizeof(Long));
    int status = OK;
    for (Long i = 0, strides[MOST_AXES]; i < used && status == OK; i++) {
        for (int j = 0; j < kept; j++) strides[j] = stride_from_end(indices->items[i], rank - j);
        if (!append_digit(l.places, indices->items[i]->data, picked, strides, kept, sizes[i])) status = BAD_INDEX;
    }
    if (status == OK)
        status = mg_parallel(move_share, &l, pieces(l.outer * l.count, l.each), 0, MEMORY_COST * size_of(values));
    mg_give_back(l.places);
    return status;
}

// As Lookup, but each value has an index of its own. A task has `each` blocks, or `width` columns of one.
typedef struct {
    Real *array, *values;
    const int64_t *index;
    Long outer, length, count, inner, each, width, mode;
} Along;
enum { GATHER, SPREAD, RAISE, LOWER };

INLINE void visit(const Along *a, int mode, Long block, Long left, Long n, Long inner) {
    Real *array = a->array + block * a->length * inner + left;
    for (Long i = 0; mode == SPREAD && n < inner && i < a->length; i++) memset(array + i * inner, 0, n * sizeof(Real));
    for (Long i = 0, at = block * a->count * inner + left; i < a->count; i++, at += inner) {
        for (Long j = 0; j < n; j++) {
            int64_t given = a->index[at + j];
            Real *place = array + (given + (given >> 63 & a->length)) * inner + j, *value = a->values + at + j;
            if (mode == GATHER) *value = *place;
            if (mode == SPREAD) *place += *value;
            if (mode == RAISE) *place = *value != *value ? *value : *value > *place ? *value : *place;
            if (mode == LOWER) *place = *value != *value ? *value : *value < *place ? *value : *place;
        }
    }
}

INLINE void visit_blocks(const Along *a, int mode, Long index) {
    Long across = pieces(a->inner, a->width), left = index % across * a->width, first = index / across * a->each;
    Long end = MIN(a->outer, first + a->each), size = a->length * a->inner;
    if (mode == SPREAD && across == 1) memset(a->array + first * size, 0, (end - first) * size * sizeof(Real));
    for (Long block = first; block < end; block++)
        if (a->inner == 1) visit(a, mode, block, 0, 1, 1);
        else visit(a, mode, block, left, MIN(a->width, a->inner - left), a->inner);
}

static void visit_share(const void *job, Long index, Real *scratch) {
    const Along a = *(const Along *)job;
    if (a.mode == GATHER) visit_blocks(&a, GATHER, index);
    else if (a.mode == SPREAD) visit_blocks(&a, SPREAD, index);
    else if (a.mode == RAISE) visit_blocks(&a, RAISE, index);
    else visit_blocks(&a, LOWER, index);
}

// GATHER reads the array into the values, and SPREAD makes it their sums. RAISE and LOWER keep extremes, and NaN wins.
KERNEL look_along(Array *array, Array *values, Array *index, Long outer, Long length, Long inner, Long mode) {
    REQUIRE(outer > 0 && length > 0 && inner > 0 && input(array, REAL, outer * length * inner));
    Long size = size_of(values), count = size / outer / inner, wrong = 0;
    REQUIRE(input(values, REAL, outer * count * inner) && input(index, I64, size));
    REQUIRE(mode >= GATHER && mode <= LOWER && (mode == GATHER ? values : array)->flags & WRITABLE);
    const int64_t *places = index->data;
    for (Long i = 0; i < size; i++) wrong |= (uint64_t)places[i] + length >= 2 * (uint64_t)length;
    if (wrong) return BAD_INDEX;
    Long rows = count + (mode == SPREAD ? length : 0), each = pieces(SHARE, rows * inner + 1);
    Along a = {array->data, values->data, places, outer, length, count, inner, each, outer < 16 ? 64 : inner, mode};
    double work = MEMORY_COST * outer * rows * inner;
    return mg_parallel(visit_share, &a, pieces(outer, each) * pieces(inner, a.width), 0, work);
}

// 0, 1, 2 and so on.
KERNEL count_up(Array *out) {
    REQUIRE(output(out, I64, size_of(out)));
    for (Long i = 0, n = size_of(out); i < n; i++) ((int64_t *)out->data)[i] = i;
    return OK;
}
