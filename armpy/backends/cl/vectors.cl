// Vectors of WIDTH lanes, and their way to and from memory. A program has this once for each width.
//
// A view's storage type and strides are data, so that one kernel serves many layers. They are the same for
// all work-items, which makes the branches on them cheap. A contiguous load always reads a whole vector:
// every buffer ends in slack, and nothing keeps the lanes beyond the active ones.

#undef VLOAD
#undef VSTORE
#if WIDTH == 1
#define VLOAD(pointer) (*(pointer))
#define VSTORE(x, pointer) (*(pointer) = (x))
#else
#define VLOAD(pointer) SIZED(vload)(0, pointer)
#define VSTORE(x, pointer) SIZED(vstore)(x, 0, pointer)
#endif

floatN SIZED(load_row_float)(global const void *memory, int type, int at) {
  if (type == FLOAT32) return VLOAD((global const float *)memory + at);
  if (type == FLOAT16) return SIZED(vload_half)(0, (global const half *)memory + at);
  return AS(float, CONVERT(uint, VLOAD((global const ushort *)memory + at)) << 16);
}

void SIZED(store_row_float)(floatN x, global void *memory, int type, int at) {
  if (type == FLOAT32) {
    VSTORE(x, (global float *)memory + at);
  } else if (type == FLOAT16) {
    JOIN(SIZED(vstore_half), _rte)(x, 0, (global half *)memory + at);
  } else {
    const uintN bits = AS(uint, x), to_even = bits + 0x7FFFu + (bits >> 16 & 1u);
    VSTORE(CONVERT(ushort, (x == x ? to_even : bits | 0x400000u) >> 16), (global ushort *)memory + at);
  }
}

intN SIZED(load_row_int)(global const void *memory, int type, int at) {
  if (type == UINT8) return CONVERT(int, VLOAD((global const uchar *)memory + at));
  if (type == INT8) return CONVERT(int, VLOAD((global const char *)memory + at));
  if (type == UINT16) return CONVERT(int, VLOAD((global const ushort *)memory + at));
  if (type == INT16) return CONVERT(int, VLOAD((global const short *)memory + at));
  return VLOAD((global const int *)memory + at);
}

void SIZED(store_row_int)(intN x, global void *memory, int type, int at) {
  if (type <= INT8) VSTORE(CONVERT(uchar, x), (global uchar *)memory + at);
  else if (type <= INT16) VSTORE(CONVERT(ushort, x), (global ushort *)memory + at);
  else VSTORE(x, (global int *)memory + at);
}

#if WIDTH == 1
#define DEFINE_ACCESS(T) \
  T gather_##T(global const void *memory, int type, int at, int lanes) { \
    return load_row_##T(memory, type, at); \
  } \
  T load_##T(global const void *memory, int type, int at, int stride, int lanes) { \
    return load_row_##T(memory, type, at); \
  } \
  void store_##T(T x, global void *memory, int type, int at, int stride, int lanes) { \
    store_row_##T(x, memory, type, at); \
  }
#else
// What goes lane by lane stays out of line, or it would be most of what the driver has to compile.
#define DEFINE_ACCESS(T) \
  OUT_OF_LINE SIZED(T) SIZED(gather_##T)(global const void *memory, int type, intN at, int lanes) { \
    int places[WIDTH]; \
    T values[WIDTH]; \
    VSTORE(at, places); \
    VSTORE((SIZED(T))0, values); \
    ROLLED for (int lane = 0; lane < lanes; lane++) values[lane] = load_row_##T(memory, type, places[lane]); \
    return VLOAD(values); \
  } \
  OUT_OF_LINE void SIZED(scatter_##T)(SIZED(T) x, global void *memory, int type, int at, int stride, int lanes) { \
    T values[WIDTH]; \
    VSTORE(x, values); \
    ROLLED for (int lane = 0; lane < lanes; lane++) store_row_##T(values[lane], memory, type, at + lane * stride); \
  } \
  IN_LINE SIZED(T) SIZED(load_##T)(global const void *memory, int type, int at, int stride, int lanes) { \
    if (stride == 1) return SIZED(load_row_##T)(memory, type, at); \
    if (stride == 0) return (SIZED(T))load_row_##T(memory, type, at); \
    return SIZED(gather_##T)(memory, type, at + LANE * stride, lanes); \
  } \
  IN_LINE void SIZED(store_##T)(SIZED(T) x, global void *memory, int type, int at, int stride, int lanes) { \
    if (stride == 1 && lanes == WIDTH) SIZED(store_row_##T)(x, memory, type, at); \
    else SIZED(scatter_##T)(x, memory, type, at, stride, lanes); \
  }
#endif

DEFINE_ACCESS(float)
DEFINE_ACCESS(int)

#if !defined(__EMBEDDED_PROFILE__) || defined(cles_khr_int64)
longN SIZED(load_row_long)(global const void *memory, int type, int at) {
  return VLOAD((global const long *)memory + at);
}

void SIZED(store_row_long)(longN x, global void *memory, int type, int at) {
  VSTORE(x, (global long *)memory + at);
}

DEFINE_ACCESS(long)
#endif

#undef DEFINE_ACCESS
