// Enough of CUDA for g++ to compile our kernels. threads.cpp runs them. It includes no header, to compile quickly.

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

struct Dim { unsigned x; };
extern Dim threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
inline void __threadfence() {}
void shuffle(void* value, int size, int lanes);
float from_half(unsigned short bits);
unsigned short to_half(double x);

template <class X> X __shfl_xor_sync(unsigned, X value, int lanes) { return shuffle(&value, sizeof value, lanes), value; }
template <class X> X atomicCAS(X* at, X expected, X x) { X old = *at; *at = old == expected ? x : old; return old; }
template <class X> X atomicMax(X* at, X x) { X old = *at; *at = old < x ? x : old; return old; }
template <class X> X atomicAdd(X* at, X x) { X old = *at; *at = old + x; return old; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

#define ONE(name) inline float name(float x) { return __builtin_##name##f(x); } extern "C" double name(double);
#define TWO(name) inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    extern "C" double name(double, double);
ONE(exp) ONE(exp2) ONE(expm1) ONE(log) ONE(log1p) ONE(log2) ONE(log10) ONE(sqrt) ONE(cbrt) ONE(erf) ONE(erfc)
ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh)
ONE(fabs) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(lgamma)
TWO(pow) TWO(fmod) TWO(atan2) TWO(fmax) TWO(fmin) TWO(copysign) TWO(hypot)
extern "C" double fma(double, double, double);

// As the driver does, take each argument from an address. Braces evaluate in order.
struct Call { template <class... A> Call(void (*kernel)(A...), A... arguments) { kernel(arguments...); } };
template <class... A> void call(void (*kernel)(A...), void** arguments) { Call{kernel, *(A*)*arguments++...}; }

// What each parameter is, so that the fake can refuse what a GPU would misread: a struct's size, or a code.
template <class X> constexpr int kind_of = sizeof(X);
template <class X> constexpr int kind_of<X*> = -1;
template <> constexpr int kind_of<long long> = -2;
template <> constexpr int kind_of<double> = -3;
template <class... A> int describe(void (*)(A...), int* kinds) { ((*kinds++ = kind_of<A>), ...); return sizeof...(A); }

#define EXPORT(kernel) \
    extern "C" void call_##kernel(void** arguments) { call(kernel, arguments); } \
    extern "C" int describe_##kernel(int* kinds) { return describe(kernel, kinds); }
