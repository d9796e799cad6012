#include "base/dtype.h"

#include <math.h>
#include <string.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8, "ringdump is 64-bit little-endian");

#define DTYPE(name, bits, family) [RD_##name] = {#name, bits, RD_FAMILY_##family}
const struct rd_dtype_info rd_dtypes[RD_DTYPE_END] = {
    DTYPE(BOOL, 8, UNSIGNED),     DTYPE(U8, 8, UNSIGNED),       DTYPE(I8, 8, SIGNED),      DTYPE(U16, 16, UNSIGNED),
    DTYPE(I16, 16, SIGNED),       DTYPE(U32, 32, UNSIGNED),     DTYPE(I32, 32, SIGNED),    DTYPE(U64, 64, UNSIGNED),
    DTYPE(I64, 64, SIGNED),       DTYPE(F16, 16, FLOAT),        DTYPE(BF16, 16, FLOAT),    DTYPE(F32, 32, FLOAT),
    DTYPE(F64, 64, FLOAT),        DTYPE(F8_E5M2, 8, FLOAT),     DTYPE(F8_E4M3, 8, FLOAT),  DTYPE(F8_E8M0, 8, FLOAT),
    DTYPE(F8_E5M2FNUZ, 8, FLOAT), DTYPE(F8_E4M3FNUZ, 8, FLOAT), DTYPE(F4, 4, OPAQUE),      DTYPE(F6_E2M3, 6, OPAQUE),
    DTYPE(F6_E3M2, 6, OPAQUE),    DTYPE(C64, 64, COMPLEX),      DTYPE(C128, 128, COMPLEX),
};

const char *rd_dtype_name(uint32_t dtype)
{
    return rd_dtype_known(dtype) ? rd_dtypes[dtype].name : NULL;
}

const char *const rd_kind_names[RD_KIND_END + 1] = {
    "tensor", "input",           "output",        "grad_input", "grad_output", "param", "param_grad", "workspace",
    "buffer", "optimizer_state", "updated_param", "update",     "loss",        "rate",  "grad_norm",  "clip",
    "rows"};

const char *rd_kind_name(uint32_t kind)
{
    return kind < RD_KIND_END ? rd_kind_names[kind] : NULL;
}

const char *rd_phase_name(uint32_t phase)
{
    static const char *const names[RD_PHASE_END] = {"training", "evaluation", "probe"};
    return phase < RD_PHASE_END ? names[phase] : NULL;
}

uint32_t rd_phase_named(const char *name)
{
    uint32_t phase = RD_PHASE_TRAINING;
    while (name && phase < RD_PHASE_END && strcmp(rd_phase_name(phase), name) != 0)
        phase++;
    return phase;
}

uint32_t rd_kind_named(const char *name)
{
    uint32_t kind = 0;
    while (kind < RD_KIND_END && strcmp(rd_kind_names[kind], name) != 0)
        kind++;
    return kind;
}

const char *rd_kind_text(uint32_t kind)
{
    return kind < RD_KIND_END ? rd_kind_names[kind] : "unknown";
}

/* A finite sign-exponent-mantissa number with subnormals. */
static double small_float(uint32_t bits, int exponent_bits, int mantissa_bits, int bias)
{
    int exponent = (int)(bits >> mantissa_bits) & ((1 << exponent_bits) - 1);
    uint32_t mantissa = (bits & ((1u << mantissa_bits) - 1)) | (exponent ? 1u << mantissa_bits : 0);
    uint64_t scale_bits = (uint64_t)(1023 + rd_max(exponent, 1) - bias - mantissa_bits) << 52 |
                          (uint64_t)(bits >> (exponent_bits + mantissa_bits)) << 63;
    union rd_number scale = {.u = scale_bits};
    return mantissa * scale.f;
}

static double half(uint32_t bits)
{
    if ((bits & 0x7c00) == 0x7c00)
        return bits & 0x3ff ? NAN : bits & 0x8000 ? -INFINITY : INFINITY;
    return small_float(bits, 5, 10, 15);
}

static double single(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static double narrow_float(uint32_t dtype, uint32_t bits)
{
    switch (dtype) {
    case RD_F32:
        return single(bits);
    case RD_BF16:
        return single(bits << 16);
    case RD_F16:
        return half(bits);
    case RD_F8_E5M2:
        return half(bits << 8);
    case RD_F8_E4M3:
        return (bits & 0x7f) == 0x7f ? NAN : small_float(bits, 4, 3, 7);
    case RD_F8_E5M2FNUZ:
        return bits == 0x80 ? NAN : small_float(bits, 5, 2, 16);
    case RD_F8_E4M3FNUZ:
        return bits == 0x80 ? NAN : small_float(bits, 4, 3, 8);
    default: /* E8M0 */
        return bits == 0xff ? NAN : ldexp(1, (int)bits - 127);
    }
}

union rd_number rd_dtype_widen(uint32_t dtype, const void *element)
{
    union rd_number number = {.u = 0};
    int bits = rd_dtypes[dtype].bits;
    memcpy(&number, element, (size_t)bits / 8);
    if (rd_dtypes[dtype].family == RD_FAMILY_SIGNED)
        number.i = (int64_t)(number.u << (64 - bits)) >> (64 - bits);
    else if (rd_dtypes[dtype].family == RD_FAMILY_FLOAT && dtype != RD_F64)
        number.f = narrow_float(dtype, (uint32_t)number.u);
    else if (dtype == RD_BOOL)
        number.u = number.u != 0;
    return number;
}
