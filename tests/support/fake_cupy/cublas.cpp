// A model of the cuBLAS calls that we make: column-major GEMM, which refuses what NVIDIA's manual says it refuses.
// It also refuses int8 that would miss the tensor cores, and saturates int32 sums, since hardware may.

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { F32 = 0, F64 = 1, F16 = 2, I8 = 3, I32 = 10, BF16 = 14 };
enum { COMPUTE_32F = 68, COMPUTE_64F = 70, COMPUTE_32I = 72, COMPUTE_TF32 = 77 };
enum { INVALID_VALUE = 7, NOT_SUPPORTED = 15 };

struct Handle { void *stream, *workspace; int math; };

// A product on the stream that is capturing is handed to Python, with alpha and beta frozen, and runs later.
struct Product { virtual void run() = 0; };
template <class F> struct Kept : Product { F work; Kept(F work) : work(work) {} void run() { work(); } };
static thread_local void* capturing;
static thread_local void (*keep)(Product*);

static float without_low_bits(float x, int bits) {  // to nearest, and a tie to even
    uint32_t raw = __builtin_bit_cast(uint32_t, x);
    return x != x ? x : __builtin_bit_cast(float, (raw + (1u << (bits - 1)) - 1 + (raw >> bits & 1)) >> bits << bits);
}

static double load(const void* x, int type, long long i) {
    switch (type) {
        case F32: return ((const float*)x)[i];
        case F64: return ((const double*)x)[i];
        case F16: return ((const _Float16*)x)[i];
        case I8: return ((const int8_t*)x)[i];
        case I32: return ((const int32_t*)x)[i];
        default: return __builtin_bit_cast(float, (uint32_t)((const uint16_t*)x)[i] << 16);
    }
}

static void store(void* x, int type, long long i, double value) {
    if (type == F32) ((float*)x)[i] = value;
    if (type == F64) ((double*)x)[i] = value;
    if (type == F16) ((_Float16*)x)[i] = value;
    if (type == I32) ((int32_t*)x)[i] = value > INT32_MAX ? INT32_MAX : value < INT32_MIN ? INT32_MIN : value;
    if (type == BF16) ((uint16_t*)x)[i] = __builtin_bit_cast(uint32_t, without_low_bits(value, 16)) >> 16;
}

extern "C" {

long long gemm_calls;
void* gemm_stream;

void capture(void* stream, void (*callback)(Product*)) { capturing = stream, keep = callback; }
void run_product(Product* product) { product->run(); }

int cublasCreate_v2(Handle** handle) { return *handle = new Handle(), capturing ? NOT_SUPPORTED : 0; }
int cublasSetMathMode(Handle* handle, int math) { return handle->math = math, 0; }
int cublasSetStream_v2(Handle* handle, void* stream) { return handle->stream = stream, handle->workspace = 0, 0; }
int cublasSetWorkspace_v2(Handle* handle, void* workspace, size_t size) {
    return (size_t)workspace % 256 || !size ? INVALID_VALUE : (handle->workspace = workspace, 0);
}

int cublasGemmStridedBatchedEx(
    Handle* handle, int turn_a, int turn_b, int m, int n, int k, const void* alpha,
    const void* a, int a_type, int lda, long long a_step, const void* b, int b_type, int ldb, long long b_step,
    const void* beta, void* c, int c_type, int ldc, long long c_step, int count, int compute, int algorithm
) {
    ++gemm_calls, gemm_stream = handle->stream;
    if (m < 1 || n < 1 || k < 1 || count < 1 || (turn_a | turn_b) & ~1 || algorithm != -1) return INVALID_VALUE;
    if (lda < (turn_a ? k : m) || ldb < (turn_b ? n : k) || ldc < m || a_step < 0 || b_step < 0) return INVALID_VALUE;
    if (count > 1 && c_step < (long long)ldc * n) return INVALID_VALUE;
    bool single = a_type == F32 || a_type == F16 || a_type == BF16;
    bool typed = compute == COMPUTE_32I ? a_type == I8 && c_type == I32
        : a_type == c_type && (compute == COMPUTE_32F ? single : compute == (a_type == F32 ? COMPUTE_TF32 : single ? 0 : COMPUTE_64F));
    if (!typed || a_type != b_type || !handle->workspace || handle->math != 16) return NOT_SUPPORTED;
    if (a_type == I8 && (!turn_a || turn_b || (m | k | lda | ldb | ldc | a_step | b_step | (size_t)a | (size_t)b) % 16))
        return NOT_SUPPORTED;
    int scalar = compute == COMPUTE_32I ? I32 : compute == COMPUTE_64F ? F64 : F32;
    double scale = load(alpha, scalar, 0), kept = load(beta, scalar, 0);
    auto work = [=] {
        for (long long batch = 0; batch < count; ++batch)
            for (long long j = 0; j < n; ++j)
                for (long long i = 0; i < m; ++i) {
                    double total = 0;
                    for (long long p = 0; p < k; ++p) {
                        double x = load(a, a_type, batch * a_step + (turn_a ? p + i * lda : i + p * lda));
                        double y = load(b, b_type, batch * b_step + (turn_b ? j + p * ldb : p + j * ldb));
                        total += compute == COMPUTE_TF32 ? without_low_bits(x, 13) * without_low_bits(y, 13) : x * y;
                    }
                    long long at = batch * c_step + i + j * ldc;
                    store(c, c_type, at, scale * total + (kept ? kept * load(c, c_type, at) : 0));
                }
    };
    capturing && handle->stream == capturing ? keep(new Kept(work)) : work();
    return 0;
}
}
