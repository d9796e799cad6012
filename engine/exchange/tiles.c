/* Ascend's tiled layouts. In both, one axis is split into whole tiles and a place within the tile, which comes last:
 *
 *     NC1HWC0      [N, C / C0, H, W, C0]              from [N, C, H, W], [N, H, W, C] or [C]
 *     FRACTAL_NZ   [..., W / W0, H / H0, H0, W0]      from [..., H, W] or [W]
 *
 * So each is [batch, tile, row, lane], where a logical column is tile × lanes + lane. */
#include <stdlib.h>
#include <string.h>

#include "exchange/ascend.h"

struct tiling {
    int64_t batches, tiles, stored_rows, lanes;
    int64_t rows, columns;
    bool columns_first;
};

static bool covers(int64_t tiles, int64_t lanes, int64_t size)
{
    return size <= tiles * lanes && size > (tiles - 1) * lanes;
}

/* A shape that suits both orders is taken as NCHW. */
static bool plan_channels(const int64_t *s, const int64_t *logical, uint32_t ndim, struct tiling *t)
{
    const int64_t *o = ndim == 1 ? (int64_t[]){1, logical[0], 1, 1} : logical;
    if ((ndim != 1 && ndim != 4) || o[0] != s[0])
        return false;
    bool nchw = o[2] == s[2] && o[3] == s[3] && covers(s[1], s[4], o[1]);
    *t = (struct tiling){s[0], s[1], s[2] * s[3], s[4], s[2] * s[3], o[nchw ? 1 : 3], nchw};
    return nchw || (o[1] == s[2] && o[2] == s[3] && covers(s[1], s[4], o[3]));
}

static bool plan_matrix(const int64_t *stored, uint32_t stored_ndim, const int64_t *logical, uint32_t ndim,
                        struct tiling *t)
{
    const int64_t *s = stored + stored_ndim - 4;
    *t = (struct tiling){1, s[0], s[1] * s[2], s[3], ndim > 1 ? logical[ndim - 2] : 1, logical[ndim - 1]};
    int64_t batches = 1;
    for (uint32_t i = 0; i + 4 < stored_ndim; i++)
        t->batches *= stored[i];
    for (uint32_t i = 0; i + 2 < ndim; i++)
        batches *= logical[i];
    return batches == t->batches && covers(s[0], s[3], t->columns) && covers(s[1], s[2], t->rows);
}

int rd_untile(int32_t format, const struct rd_ascend_tensor *tiled, const int64_t *logical, uint32_t ndim, void **out)
{
    struct tiling t;
    uint64_t nbytes;
    *out = NULL;
    if (!ndim || rd_dtypes[tiled->dtype].bits < 8 || rd_shape_bytes(tiled->dtype, logical, ndim, &nbytes) < 0 ||
        !nbytes ||
        !(format == RD_NC1HWC0 ? tiled->ndim == 5 && plan_channels(tiled->shape, logical, ndim, &t)
                               : format == RD_FRACTAL_NZ && tiled->ndim >= 4 &&
                                     plan_matrix(tiled->shape, tiled->ndim, logical, ndim, &t)))
        return 0;
    char *to = *out = malloc(nbytes);
    int64_t size = rd_dtype_bytes(tiled->dtype), run = t.columns_first ? 1 : t.lanes;
    for (int64_t batch = 0; to && batch < t.batches; batch++) {
        for (int64_t column = 0; column < t.columns; column += run) {
            const char *from =
                (const char *)tiled->data +
                ((batch * t.tiles + column / t.lanes) * t.stored_rows * t.lanes + column % t.lanes) * size;
            for (int64_t row = 0; row < t.rows; row++)
                memcpy(to + (batch * t.rows * t.columns +
                             (t.columns_first ? column * t.rows + row : row * t.columns + column)) *
                                size,
                       from + row * t.lanes * size, (size_t)(rd_min(run, t.columns - column) * size));
        }
    }
    return to ? 0 : -ENOMEM;
}
