
// The compiler takes it that signed integers never overflow. This hides a value from it, so that each op wraps round.
template <class X> __device__ X wrapped(X x) { return x; }
#ifdef __CUDACC__
__device__ inline int wrapped(int x) { asm("" : "+r"(x)); return x; }
__device__ inline Index wrapped(Index x) { asm("" : "+l"(x)); return x; }
#endif
