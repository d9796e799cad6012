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

static bool plan_channels(const int64_t *stored, const int64_t *logical, uint32_t ndim, struct tiling *t)
{
    if (ndim != 1 && ndim != 4)
        return false;
    const int64_t vector[] = {1, logical[0], 1, 1};
    const int64_t *shape = ndim == 1 ? vector : logical;
    int64_t height = stored[2], width = stored[3];
    *t = (struct tiling){
        .batches = stored[0],
        .tiles = stored[1],
        .stored_rows = height * width,
        .lanes = stored[4],
        .rows = height * width,
    };
    if (shape[0] != t->batches)
        return false;
    /* A shape that suits both orders is taken as NCHW. */
    if (shape[2] == height && shape[3] == width && covers(t->tiles, t->lanes, shape[1])) {
        t->columns = shape[1];
        t->columns_first = true;
        return true;
    }
    t->columns = shape[3];
    return shape[1] == height && shape[2] == width && covers(t->tiles, t->lanes, shape[3]);
}

static bool plan_matrix(const int64_t *stored, uint32_t stored_ndim, const int64_t *logical, uint32_t ndim,
                        struct tiling *t)
{
    const int64_t *s = stored + stored_ndim - 4;
    *t = (struct tiling){
        .batches = 1,
        .tiles = s[0],
        .stored_rows = s[1] * s[2],
        .lanes = s[3],
        .rows = ndim > 1 ? logical[ndim - 2] : 1,
        .columns = logical[ndim - 1],
    };
    int64_t batches = 1;
    for (uint32_t i = 0; i + 4 < stored_ndim; i++)
        t->batches *= stored[i];
    for (uint32_t i = 0; i + 2 < ndim; i++)
        batches *= logical[i];
    return batches == t->batches && covers(s[0], s[3], t->columns) && covers(s[1], s[2], t->rows);
}

static bool plan_tiling(int32_t format, const struct rd_ascend_tensor *tiled, const int64_t *logical, uint32_t ndim,
                        struct tiling *t)
{
    if (format == RD_NC1HWC0 && tiled->ndim == 5)
        return plan_channels(tiled->shape, logical, ndim, t);
    if (format == RD_FRACTAL_NZ && tiled->ndim >= 4)
        return plan_matrix(tiled->shape, tiled->ndim, logical, ndim, t);
    return false;
}

static void untile_batch(const struct tiling *t, const char *from, char *to, int64_t size)
{
    int64_t run = t->columns_first ? 1 : t->lanes; /* So many columns are adjacent in both layouts. */
    for (int64_t column = 0; column < t->columns; column += run) {
        int64_t tile = column / t->lanes;
        int64_t lane = column % t->lanes;
        size_t nbytes = (size_t)(rd_min(run, t->columns - column) * size);
        for (int64_t row = 0; row < t->rows; row++) {
            int64_t source = (tile * t->stored_rows + row) * t->lanes + lane;
            int64_t target = t->columns_first ? column * t->rows + row : row * t->columns + column;
            memcpy(to + target * size, from + source * size, nbytes);
        }
    }
}

int rd_untile(int32_t format, const struct rd_ascend_tensor *tiled, const int64_t *logical, uint32_t ndim, void **out)
{
    struct tiling t;
    uint64_t nbytes;
    *out = NULL;
    if (!ndim || rd_dtypes[tiled->dtype].bits < 8)
        return 0;
    if (rd_shape_bytes(tiled->dtype, logical, ndim, &nbytes) < 0 || !nbytes)
        return 0;
    if (!plan_tiling(format, tiled, logical, ndim, &t))
        return 0;
    char *to = malloc(nbytes);
    if (!to)
        return -ENOMEM;
    const char *from = tiled->data;
    int64_t size = rd_dtype_bytes(tiled->dtype);
    int64_t stored_bytes = t.tiles * t.stored_rows * t.lanes * size;
    int64_t logical_bytes = t.rows * t.columns * size;
    for (int64_t batch = 0; batch < t.batches; batch++)
        untile_batch(&t, from + batch * stored_bytes, to + batch * logical_bytes, size);
    *out = to;
    return 0;
}
