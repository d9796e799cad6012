/* The step is read once, and its records are dealt into piles in a temporary file, so that partners share a pile. The
 * piles are then paired one at a time. The file has no name, so nothing is left of it however the process ends.
 * It takes about 250 bytes for each record. */
#include "model/piles.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "stats/stats.h"

#define PIECE_BYTES RD_MIB /* This much of a run is read before it is dealt. */
#define BLOCK_BYTES ((size_t)32768)
#define RECORDS_PER_PILE 30000
#define MIN_PILES 16
#define MAX_PILES 1024
#define NEIGHBOURS 32 /* Keys and calls this near mostly share a pile, so that their payloads are read together. */

/* One run's share of a pile: its full blocks are in the file, and the rest is in `tail`. A record is written as its
 * struct rd_kept, its shape, its extents, and the text of its attributes if it has any. */
struct pile {
    uint64_t *offsets;
    size_t block_count, block_capacity;
    unsigned char *tail;
    size_t tail_bytes;
};

/* A tap may have call 0 any number of times on a rank. */
struct repeats {
    uint32_t rank, count;
};

/* What a deal does about calls. Each is tried only if the one before shows a need, as counting takes memory by tap. */
enum stage { STAGE_PLAIN, STAGE_COUNT_CALLS, STAGE_PLACE };

#define CALLS_MATTER 1 /* A plain deal stops with this. */

struct large_step {
    struct rd_calls *calls;
    int (*visit)(struct rd_sweep *sweep, struct rd_error *err);
    int64_t step;
    const char *folder;
    int fd;
    uint64_t file_bytes;
    struct pile *piles; /* By side, and then by number. */
    size_t pile_count;
    struct repeats *repeats; /* By tap, for the side that is being dealt. */
    size_t repeat_capacity;
    unsigned char *bytes; /* The pile that is being loaded. */
    size_t byte_capacity;
    struct rd_error *err;
};

static int fail_file(const struct large_step *l, int rc)
{
    return rd_fail_os(l->err, rc, "step %" PRId64 " needs a temporary file in %s (TMPDIR chooses the folder)", l->step,
                      l->folder);
}

static int open_file(struct large_step *l)
{
    const char *folder = secure_getenv("TMPDIR");
    l->folder = folder && *folder ? folder : "/var/tmp";
    char *path;
    if (asprintf(&path, "%s/ringdump-XXXXXX", l->folder) < 0)
        return rd_fail_memory(l->err);
    l->fd = mkostemp(path, O_CLOEXEC);
    int rc = l->fd < 0 || unlink(path) < 0 ? fail_file(l, -errno) : 0;
    free(path);
    return rc;
}

static int write_tail(struct large_step *l, struct pile *pile)
{
    if (!rd_grow(&pile->offsets, &pile->block_capacity, pile->block_count + 1, sizeof(*pile->offsets)))
        return rd_fail_memory(l->err);
    int rc = rd_write_all(l->fd, pile->tail, BLOCK_BYTES, l->file_bytes);
    if (rc < 0)
        return fail_file(l, rc);
    pile->offsets[pile->block_count++] = l->file_bytes;
    pile->tail_bytes = 0;
    l->file_bytes += BLOCK_BYTES;
    return 0;
}

static int put(struct large_step *l, struct pile *pile, const void *data, size_t nbytes)
{
    if (!pile->tail)
        pile->tail = malloc(BLOCK_BYTES);
    if (!pile->tail)
        return rd_fail_memory(l->err);
    int rc = 0;
    for (size_t done = 0; done < nbytes && rc == 0;) {
        size_t take = rd_min(nbytes - done, BLOCK_BYTES - pile->tail_bytes);
        memcpy(pile->tail + pile->tail_bytes, (const unsigned char *)data + done, take);
        pile->tail_bytes += take;
        done += take;
        if (pile->tail_bytes == BLOCK_BYTES)
            rc = write_tail(l, pile);
    }
    return rc;
}

static size_t padded_bytes(const char *text)
{
    return rd_round_up(strlen(text) + 1, 8);
}

static int put_text(struct large_step *l, struct pile *pile, const char *text)
{
    static const char zeros[8];
    size_t length = strlen(text);
    int rc = put(l, pile, text, length);
    return rc < 0 ? rc : put(l, pile, zeros, padded_bytes(text) - length);
}

static size_t pile_number(struct large_step *l, const struct rd_kept *k)
{
    struct repeats *repeats = &l->repeats[k->tap];
    if (repeats->rank != k->rank)
        *repeats = (struct repeats){.rank = k->rank};
    uint64_t call = k->place == 0 && !k->is_stacked ? repeats->count++ : k->place;
    if (rd_place_has_no_partner(k->place))
        call = k->call;
    uint64_t spread = (k->key / NEIGHBOURS * RD_HASH_STRIDE + call / NEIGHBOURS) * RD_HASH_STRIDE;
    size_t number = (spread >> 32) % l->pile_count;
    if (!l->calls->layouts_differ)
        return number;
    /* Each key then has all ranks' records. The piles keep the order of the keys, which is that of A's records. */
    return ((k->key & ~RD_KEY_RECOMPUTED) * l->pile_count + number) / l->calls->key_count;
}

static int deal_piece(struct large_step *l, enum rd_side side)
{
    const struct rd_batch *b = &l->calls->sweep->batches[side];
    if (!rd_grow(&l->repeats, &l->repeat_capacity, b->reading.catalog.count, sizeof(*l->repeats)))
        return rd_fail_memory(l->err);
    int rc = 0;
    for (const struct rd_kept *k = b->records; k < b->records + b->count && rc == 0; k++) {
        struct pile *pile = &l->piles[side * l->pile_count + pile_number(l, k)];
        rc = put(l, pile, k, sizeof(*k));
        if (rc == 0)
            rc = put(l, pile, rd_kept_shape(b, k), k->ndim * sizeof(int64_t));
        if (rc == 0 && k->extent_count)
            rc = put(l, pile, b->extents + k->extent_at, k->extent_count * sizeof(*b->extents));
        if (rc == 0 && k->attributes)
            rc = put_text(l, pile, k->attributes);
    }
    return rc;
}

static int place_piece(struct large_step *l, enum rd_side side, enum stage stage)
{
    struct rd_calls *calls = l->calls;
    if (stage == STAGE_PLAIN)
        return rd_calls_matter(calls, side) ? CALLS_MATTER : 0;
    if (rd_calls_number(calls, side) < 0 || (stage == STAGE_COUNT_CALLS && rd_calls_count(calls, side) < 0))
        return rd_fail_memory(l->err);
    if (stage == STAGE_PLACE)
        rd_calls_place(calls, side);
    return 0;
}

static int deal_side(struct large_step *l, enum rd_side side, enum stage stage)
{
    struct rd_sweep *s = l->calls->sweep;
    for (size_t i = 0; i < l->repeat_capacity; i++)
        l->repeats[i].count = 0;
    rd_calls_rewind(l->calls);
    struct rd_batch_reader reader;
    int rc = rd_batch_open(&reader, &s->batches[side], l->step, l->step, l->err);
    for (int more = 1; more > 0 && rc == 0;) {
        more = rd_batch_read(s, &reader, PIECE_BYTES, l->err);
        rc = more < 0 ? more : place_piece(l, side, stage);
        if (rc == 0 && (stage == STAGE_PLACE || !l->calls->must_place))
            rc = deal_piece(l, side);
        if (rc == 0)
            rc = rd_progress_tell(s->progress, s->done, s->total, l->err);
    }
    rd_cursor_close(reader.cursor);
    return rc;
}

/* Empty the piles, and deal the step. */
static int deal(struct large_step *l, enum stage stage)
{
    l->file_bytes = 0;
    for (size_t i = 0; i < RD_SIDE_COUNT * l->pile_count; i++)
        l->piles[i].block_count = l->piles[i].tail_bytes = 0;
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    int rc = 0;
    for (int side = 0; side < l->calls->sweep->count && rc == 0; side++)
        rc = deal_side(l, side, stage);
    rd_write_signals_restore(&signals);
    return rc;
}

static int load_pile(struct large_step *l, const struct pile *pile, struct rd_batch *b)
{
    rd_batch_clear(b);
    if (!pile->tail)
        return 0;
    size_t nbytes = pile->block_count * BLOCK_BYTES + pile->tail_bytes;
    if (!rd_grow(&l->bytes, &l->byte_capacity, nbytes + 1, 1))
        return rd_fail_memory(l->err);
    for (size_t i = 0; i < pile->block_count; i++) {
        int rc = rd_read_all(l->fd, l->bytes + i * BLOCK_BYTES, BLOCK_BYTES, pile->offsets[i]);
        if (rc < 0)
            return fail_file(l, rc);
    }
    memcpy(l->bytes + pile->block_count * BLOCK_BYTES, pile->tail, pile->tail_bytes);
    /* The size of each part is a multiple of 8, so all are aligned. */
    static_assert(sizeof(struct rd_kept) % 8 == 0 && sizeof(struct rd_extent) % 8 == 0, "a pile must stay aligned");
    for (const void *at = l->bytes; at != l->bytes + nbytes;) {
        const struct rd_kept *k = at;
        const int64_t *shape = (const void *)(k + 1);
        const struct rd_extent *extents = (const void *)(shape + k->ndim);
        const char *text = (const void *)(extents + k->extent_count);
        struct rd_kept kept = *k;
        kept.attributes = k->attributes ? text : NULL;
        if (rd_batch_append(b, &kept, shape, extents) < 0)
            return rd_fail_memory(l->err);
        at = text + (k->attributes ? padded_bytes(text) : 0);
    }
    return 0;
}

static int pair_pile(struct large_step *l, size_t number)
{
    struct rd_sweep *s = l->calls->sweep;
    int rc = 0;
    for (int side = 0; side < s->count && rc == 0; side++)
        rc = load_pile(l, &l->piles[(size_t)side * l->pile_count + number], &s->batches[side]);
    if (rc == 0)
        rc = l->visit(s, l->err);
    for (int side = 0; side < s->count; side++)
        s->done += s->batches[side].count;
    return rc ? rc : rd_progress_tell(s->progress, s->done, s->total, l->err);
}

static int pair_step(struct large_step *l)
{
    struct rd_calls *calls = l->calls;
    rd_calls_begin(calls);
    int rc = open_file(l);
    if (rc == 0)
        rc = deal(l, STAGE_PLAIN);
    if (rc == CALLS_MATTER)
        rc = deal(l, STAGE_COUNT_CALLS);
    if (rc == 0 && rd_calls_conclude(calls) < 0)
        rc = rd_fail_memory(l->err);
    if (rc == 0 && calls->must_place) /* Only now is it known which records are partners. */
        rc = deal(l, STAGE_PLACE);
    for (size_t i = 0; i < l->pile_count && rc == 0; i++)
        rc = pair_pile(l, i);
    return rc;
}

int rd_piles_visit(struct rd_calls *calls, int64_t step, int (*visit)(struct rd_sweep *sweep, struct rd_error *err),
                   struct rd_error *err)
{
    uint64_t pile_count = rd_min(calls->sweep->total / RECORDS_PER_PILE + MIN_PILES, (uint64_t)MAX_PILES);
    struct large_step l = {
        .calls = calls, .visit = visit, .step = step, .fd = -1, .pile_count = pile_count, .err = err};
    l.piles = calloc(RD_SIDE_COUNT * l.pile_count, sizeof(*l.piles));
    if (!l.piles)
        return rd_fail_memory(err);
    int rc = pair_step(&l);
    for (size_t i = 0; i < RD_SIDE_COUNT * l.pile_count; i++) {
        free(l.piles[i].offsets);
        free(l.piles[i].tail);
    }
    rd_fd_close(l.fd);
    free(l.piles);
    free(l.repeats);
    free(l.bytes);
    return rc;
}
