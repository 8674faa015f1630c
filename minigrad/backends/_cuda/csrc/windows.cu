// Sliding windows. The backward kernels gather rather than scatter, so they need no atomics and always round alike.

#include "windows.cuh"

// The first and the last window whose span holds this pixel.
__device__ inline Index first_over(const Axis& axis, Index pixel) {
    Index beyond = pixel + axis.padding - (axis.taps - 1) * axis.dilation;
    return beyond <= 0 ? 0 : (beyond + axis.stride - 1) / axis.stride;
}
__device__ inline Index last_over(const Axis& axis, Index pixel) {
    Index last = pixel + axis.padding < 0 ? -1 : (pixel + axis.padding) / axis.stride;  // a piece may start below it
    return last < axis.places ? last : axis.places - 1;
}

// The pixel that a tap of a window reads, or -1 for padding.
__device__ inline Index pixel_at(const Axis& axis, Index place, Index tap) {
    Index pixel = place * axis.stride + tap * axis.dilation - axis.padding;
    return pixel >= 0 && pixel < axis.length ? pixel : -1;
}

struct Spot {
    Index plane, row, column;
    __device__ Spot(Index i, Index height, Index width)
        : plane(i / width / height), row(i / width - plane * height), column(i % width) {}
};

// The strides of patches of shape (N, C, *taps, *places), whose taps merge and whose places are contiguous.
struct Patches { Index channels, image, channel, tap; };

__device__ inline Index start_of(const Patches& patches, Index plane) {
    return plane / patches.channels * patches.image + plane % patches.channels * patches.channel;
}

// im2col
KERNEL unfold(
    S* patches /* strided */, const S* images /* planes * y.length * x.length */, Index planes, Axis y, Axis x,
    Patches strides, Number fill
) {
    EACH(i, planes * y.places * x.places) {
        Spot out(i, y.places, x.places);
        Index to = start_of(strides, out.plane) + out.row * x.places + out.column;
        for (Index p = 0; p < y.taps; ++p)
            for (Index q = 0; q < x.taps; ++q, to += strides.tap) {
                Index row = pixel_at(y, out.row, p), column = pixel_at(x, out.column, q);
                bool inside = row >= 0 && column >= 0;
                patches[to] = inside ? images[(out.plane * y.length + row) * x.length + column] : (S)fill;
            }
    }
}

// col2im
KERNEL fold(
    S* images /* planes * y.length * x.length */, const S* patches /* strided */, Index planes, Axis y, Axis x,
    Patches strides, Index add
) {
    EACH(i, planes * y.length * x.length) {
        Spot in(i, y.length, x.length);
        const S* plane = patches + start_of(strides, in.plane);
        Index top = first_over(y, in.row), left = first_over(x, in.column), right = last_over(x, in.column);
        T total = add ? (T)images[i] : 0;
        for (Index row = last_over(y, in.row); row >= top; --row)
            for (Index column = right; column >= left; --column) {
                Index p = in.row + y.padding - row * y.stride, q = in.column + x.padding - column * x.stride;
                if (y.dilation > 1 || x.dilation > 1) {
                    if (p % y.dilation || q % x.dilation) continue;
                    p /= y.dilation, q /= x.dilation;
                }
                total += (T)plane[(p * x.taps + q) * strides.tap + row * x.places + column];
            }
        images[i] = (S)total;
    }
}

KERNEL max_pool(
    S* out /* planes * y.places * x.places */, int* winners /* planes * y.places * x.places */,
    const S* images /* planes * y.length * x.length */, Index planes, Axis y, Axis x
) {
    EACH(i, planes * y.places * x.places) {
        Spot spot(i, y.places, x.places);
        T best = 0;
        Index winner = -1;
        for (Index p = 0; p < y.taps; ++p)
            for (Index q = 0; q < x.taps; ++q) {
                Index row = pixel_at(y, spot.row, p), column = pixel_at(x, spot.column, q);
                if (row < 0 || column < 0) continue;
                T value = (T)images[(spot.plane * y.length + row) * x.length + column];
                if (winner < 0 || (best == best && !(value <= best))) best = value, winner = row * x.length + column;
            }
        out[i] = (S)best, winners[i] = (int)winner;
    }
}

KERNEL max_pool_backward(
    S* out /* planes * y.length * x.length */, const S* grad /* planes * y.places * x.places */,
    const int* winners /* planes * y.places * x.places */, Index planes, Axis y, Axis x
) {
    EACH(i, planes * y.length * x.length) {
        Spot in(i, y.length, x.length);
        Index bottom = last_over(y, in.row), left = first_over(x, in.column), right = last_over(x, in.column);
        T total = 0;
        for (Index row = first_over(y, in.row); row <= bottom; ++row)
            for (Index column = left; column <= right; ++column) {
                Index window = (in.plane * y.places + row) * x.places + column;
                if (winners[window] == in.row * x.length + in.column) total += (T)grad[window];
            }
        out[i] = (S)total;
    }
}
