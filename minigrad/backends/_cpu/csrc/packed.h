// A right operand that is packed once and then multiplies many rows, on the best unit that the processor has for it.
// Both operands are Reals, halves of one kind, or bytes. A Matrix then has steps in those, and the sums are Reals, or
// for bytes int32s.
#pragma once
#include "system.h"
#include "common.h"

enum { BY_VECTORS, BY_DOTS, BY_TILES };  // multiply-adds of Reals, dot products of four bytes, and Intel's AMX
enum { STRIP = 32 };                     // the rows that are packed and multiplied together

typedef struct { uint32_t least, most; } Range;  // of the bits of float32 magnitudes. The first leaves zeros out.

typedef struct {
    Long unit, left_code, code, k, n;
    Matrix b;
    Real *scratch;
    Panels panels;  // made when vectors are first used
    Range range;
} Packed;

INLINE Matrix part_of(Matrix m, Long code, Long i, Long j) {
    const char *data = (const char *)m.data + (i * m.row + j * m.column) * item_size(code);
    return (Matrix){(const Real *)data, m.row, m.column};
}

// The bytes of a packed element. On tiles, a float32 is three bfloat16s.
INLINE Long packed_bytes(Long unit, Long code) {
    return unit == BY_VECTORS ? sizeof(Real) : code == F32 ? 6 : item_size(code);
}

// In Reals. For vectors: the panels, and each operand widened. For the other units: each operand packed, and panels.
INLINE Long packed_scratch(Long unit, Long code, Long k, Long n) {
    if (unit == BY_VECTORS && code == REAL) return packed_size(k, n);
    Long both = round_up(k, 64) * (round_up(n, STRIP) + STRIP);
    return both + both * packed_bytes(unit, code) / sizeof(Real);
}

#define mg_choose_unit IN_SET(mg_choose_unit)
#define mg_prepare IN_SET(mg_prepare)
#define mg_times IN_SET(mg_times)
// For `m` rows, of which `at_once` are multiplied in one call. Bytes that get BY_VECTORS cannot be multiplied.
Long mg_choose_unit(Long left_code, Long code, Matrix a, Matrix b, Long m, Long at_once, Long k, Long n);
// Its caller has set the fields up to `scratch`.
void mg_prepare(Packed *p);
// As `mg_multiply`.
void mg_times(Packed *p, Long m, Matrix a, Real *c, Long c_row, const Real *start, Long start_row);
