#include "model/tokens.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "model/rows.h"
#include "model/whole.h"

#define MOST_IDS_BYTES (64 * RD_MIB)

/* The records of the kind rows that were last seen. */
struct latest {
    bool has_table, has_ids;
    struct rd_address table, ids;
};

static bool is_forward_of(const struct rd_record *r, const struct rd_record *gradient)
{
    uint32_t kind = gradient->kind == RD_KIND_GRAD_INPUT ? RD_KIND_INPUT : RD_KIND_OUTPUT;
    return r->kind == kind && r->index == gradient->index && r->call == gradient->call &&
           strcmp(r->name, gradient->name) == 0;
}

/* A gradient has the rows of its tensor, whatever calls came between. If that has no record, there must be no choice.
 */
static struct latest find_rows(struct rd_run *run, const struct rd_record *record)
{
    struct rd_filter filter = rd_filter_around(rd_address_of(record));
    filter.model = record->model;
    filter.phases = UINT64_C(1) << record->phase;
    struct latest latest = {};
    struct rd_cursor *cursor = NULL;
    const struct rd_record *r;
    uint32_t tables = 0;
    bool is_placed = !rd_kind_gradient(record->kind);
    int rc = rd_cursor_open(&cursor, run, &filter, NULL);
    while (rc == 0 && rd_cursor_next(cursor, &r, NULL) > 0 && r->seq < record->seq) {
        if (!is_placed && is_forward_of(r, record)) {
            is_placed = true;
            break;
        }
        if (r->kind != RD_KIND_ROWS || r->index == RD_ROWS_CACHED)
            continue;
        bool is_ids = r->index == RD_ROWS_IDS;
        *(is_ids ? &latest.ids : &latest.table) = rd_address_of(r);
        latest.has_ids |= is_ids;
        tables += !is_ids;
    }
    rd_cursor_close(cursor);
    latest.has_table = is_placed ? tables > 0 : tables == 1;
    return latest;
}

static void read_row(struct rd_token_of *token, struct rd_cursor *cursor, const struct rd_record *record,
                     uint64_t element)
{
    const struct rd_record *table = &cursor->record;
    if (!rd_is_row_table(table->dtype, table->ndim, table->shape))
        return;
    uint32_t grid_ndim = rd_grid_dimensions(table->ndim, table->shape, record->ndim, record->shape);
    uint64_t width = rd_elements_of(record->shape + grid_ndim, record->ndim - grid_ndim);
    token->is_sampled = table->index == RD_ROWS_SAMPLED;
    token->is_known =
        grid_ndim && width &&
        rd_cursor_read(cursor, element / width * sizeof(token->row), &token->row, sizeof(token->row), NULL) == 0;
}

static int take_id(void *arg, const struct rd_sequence_id *id)
{
    struct rd_token_of *token = arg;
    if (id->sequence != token->row.sequence)
        return 0;
    token->has_id = true;
    token->id_is_number = !id->text;
    token->id_number = id->number;
    rd_escape(token->id, sizeof(token->id), id->text ? id->text : "");
    return 1;
}

void rd_token_read_id(struct rd_token_of *token, struct rd_reading *reading, struct rd_address ids)
{
    struct rd_cursor *cursor = NULL;
    uint64_t nbytes = rd_reading_seek(reading, ids, &cursor) == 0 ? cursor->record.nbytes : UINT64_MAX;
    void *payload = nbytes <= MOST_IDS_BYTES ? malloc(nbytes + 1) : NULL;
    if (payload && rd_cursor_read(cursor, 0, payload, nbytes, NULL) == 0)
        rd_read_sequence_ids(payload, nbytes, take_id, token);
    free(payload);
    rd_cursor_close(cursor);
}

struct rd_token_of rd_token_of(struct rd_reading *reading, const struct rd_record *record, uint64_t element)
{
    struct rd_token_of token = {};
    if (!rd_kind_of_batch(record->kind) || record->tap_flags & RD_TAP_OPERATOR)
        return token;
    struct latest latest = find_rows(reading->run, record);
    struct rd_cursor *cursor = NULL;
    if (latest.has_table && rd_reading_seek(reading, latest.table, &cursor) == 0)
        read_row(&token, cursor, record, element);
    rd_cursor_close(cursor);
    if (token.is_known && latest.has_ids)
        rd_token_read_id(&token, reading, latest.ids);
    return token;
}
