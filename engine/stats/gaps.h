/* The kernels that compare values, as plain loops for the compiler to vectorise. kernels.h includes this. */
static void widen(uint32_t dtype, const void *data, size_t count, double *restrict values)
{
    typedef uint16_t half __attribute__((aligned(1), may_alias));
    typedef float single __attribute__((aligned(1), may_alias));
    size_t i = 0;
    if (dtype == RD_F32)
        for (; i < count; i++)
            values[i] = ((const single *)data)[i];
    if (dtype == RD_BF16)
        for (; i < count; i++)
            values[i] = float_of((uint32_t)((const half *)data)[i] << 16);
    for (; dtype == RD_F16 && i + LANES(float) <= count; i += LANES(float)) {
        vf32 wide = load_f16_as_f32((const unsigned char *)data + 2 * i);
        for (int lane = 0; lane < LANES(float); lane++)
            values[i + (size_t)lane] = wide[lane];
    }
    if (dtype == RD_F64)
        memcpy(values, data, (i = count) * sizeof(double));
    for (; i < count; i++)
        values[i] = rd_number_real(dtype, rd_dtype_widen(dtype, (const char *)data + i * rd_dtype_bytes(dtype)));
}

static struct rd_gap gap(const double *a, const double *b, size_t count)
{
    double error2 = 0, a2 = 0, b2 = 0, largest = 0;
#pragma omp simd reduction(+ : error2, a2, b2) reduction(max : largest)
    for (size_t i = 0; i < count; i++) {
        double error = fabs(a[i] - b[i]);
        error2 += error * error;
        a2 += a[i] * a[i];
        b2 += b[i] * b[i];
        largest = error > largest ? error : largest;
    }
    return (struct rd_gap){error2, a2, b2, largest};
}

static void spread(const double *a, const double *b, size_t count, size_t first, size_t channels,
                   double *restrict error2, double *restrict a2)
{
    for (size_t run; count; count -= run, a += run, b += run, first = 0) {
        run = rd_min(count, channels - first);
        for (size_t i = 0; i < run; i++) {
            error2[first + i] += (a[i] - b[i]) * (a[i] - b[i]);
            a2[first + i] += a[i] * a[i];
        }
    }
}
