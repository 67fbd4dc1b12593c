/* What a loader and generated code share. */

#if (defined(__x86_64__) || defined(_M_X64)) && UINTPTR_MAX == UINT64_MAX
#define CODE_FORMAT "flat-x86_64"
#define PLAINEST_TARGET "x86-64-v2"
#elif (defined(__aarch64__) || defined(_M_ARM64)) && UINTPTR_MAX == UINT64_MAX
#define CODE_FORMAT "flat-aarch64"
#define PLAINEST_TARGET "aarch64"
#else
#error "Variform runs on 64-bit x86 and Arm"
#endif

enum { FORMAT_VERSION = 2, KERNEL_ABI_VERSION = 1, SERVICES_VERSION = 1, MOST_THREADS = 1024 };
enum { HAS_NEON = 1, HAS_FULLFP16 = 2, HAS_DOTPROD = 4, HAS_I8MM = 8, HAS_BF16 = 16 };
enum { STATUS_BAD_INPUT = 1, STATUS_MISMATCH, STATUS_DEVICE_FAILED, STATUS_CANCELLED };
enum { REASON_POLL, REASON_START_WORKERS };
enum { LINE_BYTES = 128, POOL_LINES = 6, POOL_THREADS = 3, POOL_LOCK = 6, POOL_CONDITION = 7 };

typedef int64_t word;
#define WORD(pointer) ((word)(intptr_t)(pointer))
#define POINTER(type, address) ((type)(intptr_t)(address))

typedef struct {
    word convention, allocate, free, copy, fill, lock, unlock, wait, wake, give_way;
    word clock, clock_id, clock_rate, advise, huge_pages;
} service_table;

typedef struct {
    word globals, weights, kernels, executor, pool, threads, notify, features;
    word variant, runnable, message, first_number, second_number, reason;
    word others[18];
} context_record;

/* The address of each input's record follows it. */
typedef struct {
    word context, function, outputs, poll_interval, is_observed, seed;
} request_record;

typedef struct {
    word data, rank, shape;
} input_record;

/* Each output's shape follows its record. */
typedef struct {
    word data, bytes, block;
} output_record;

typedef struct {
    const unsigned char *start;
    size_t size;
} span;

/* In the order of vf_dtype. */
static const struct {
    char name[16];
    unsigned char bytes;
} dtypes[] = {{"float32", 4},
              {"uint8", 1},
              {"int8", 1},
              {"uint16", 2},
              {"int16", 2},
              {"int32", 4},
              {"int64", 8},
              {"bool", 1},
              {"float16", 2},
              {"float64", 8},
              {"uint32", 4},
              {"uint64", 8},
              {"bfloat16", 2},
              {"float8_e4m3fn", 1},
              {"float8_e4m3fnuz", 1},
              {"float8_e5m2", 1},
              {"float8_e5m2fnuz", 1},
              {"float8_e8m0fnu", 1},
              {"float6_e2m3fn", 1},
              {"float6_e3m2fn", 1},
              {"float4_e2m1fn", 1},
              {"uint4", 1},
              {"int4", 1},
              {"uint2", 1},
              {"int2", 1}};

const char *vf_dtype_name(vf_dtype dtype) {
    return dtype >= VF_FLOAT32 && dtype <= VF_INT2 ? dtypes[dtype - 1].name : NULL;
}

size_t vf_dtype_bytes(vf_dtype dtype) { return vf_dtype_name(dtype) ? dtypes[dtype - 1].bytes : 0; }
