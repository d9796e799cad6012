#include "dataset/collect.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "base/text.h"
#include "dataset/replicas.h"
#include "dataset/tokens.h"
#include "model/facts.h"
#include "stats/stats.h"

#define RECORDS_PER_REPORT 4096
#define ROWS_BIT ((uint64_t)1 << RD_KIND_ROWS)

/* What is needed of a record only until the columns are set side by side. */
struct form {
    uint64_t elements, last_size;
    size_t grid;
    uint32_t attempt, call, ndim;
    bool is_grid_shaped; /* It has one element for each token. */
};

struct gathered {
    struct form *forms;
    size_t count, capacity;
    uint32_t kind;
    char *model;
};

struct grid_key {
    uint64_t model_hash;
    int64_t step;
    uint64_t phase;
};

struct latest_grid {
    size_t number, first_size; /* Its shape is at `first_size` in the collector's `sizes`. */
    uint32_t ndim, call;
};

struct collector {
    struct rd_row_table *table;
    const struct rd_filter *filter;
    const struct rd_field_choice *choices;
    struct gathered columns[RD_MOST_FIELDS];
    struct rd_fact_table facts;
    struct rd_error *err;

    /* The latest grid of each model, step and phase, within this rank and attempt. */
    uint32_t rank, attempt;
    uint64_t cached_tokens; /* Those that were listed for the next grid. */
    struct rd_table keys;
    struct latest_grid *latest;
    int64_t *sizes;
    size_t latest_capacity, size_count, size_capacity;
};

static bool is_of_grids(const struct rd_field_choice *choice)
{
    return choice->kinds == ROWS_BIT;
}

static bool is_chosen(const struct rd_field_choice *choice, const char *model, const char *name, uint32_t kind,
                      uint32_t index)
{
    return kind < RD_KIND_ROWS && choice->kinds >> kind & 1 && choice->index == index &&
           strcmp(choice->name, name) == 0 && (!choice->model || strcmp(choice->model, model) == 0);
}

/* Records */

static int store(struct rd_row_table *t, const struct rd_cursor *cursor, struct rd_stored *stored)
{
    const struct rd_record *r = &cursor->record;
    const struct rd_payload_reader *p = &cursor->payload;
    *stored = (struct rd_stored){
        .step = r->step, .nbytes = r->nbytes, .first_extent = t->extent_count, .rank = r->rank, .payload = r->payload};
    if (!rd_grow(&t->extents, &t->extent_capacity, t->extent_count + p->extent_count + 1, sizeof(*t->extents)))
        return -ENOMEM;
    for (const struct rd_extent *e = p->extents; r->payload == RD_PAYLOAD_PRESENT && e < p->extents + p->extent_count;
         e++) {
        if (e->codec)
            return -ENOTSUP;
        t->extents[t->extent_count++] =
            (struct rd_checked){.end = e->record_offset + e->nbytes, .checksum = e->checksum};
        stored->segment = e->segment;
        stored->file_offset = p->extents->file_offset;
        stored->extent_count++;
    }
    return 0;
}

static int store_record(struct collector *c, const struct rd_cursor *cursor, struct rd_stored *stored)
{
    int rc = store(c->table, cursor, stored);
    return rc < 0 ? rd_fail_os(c->err, rc, "take in %s", rd_quote(cursor->record.name).text) : 0;
}

static struct grid_key grid_key(const struct rd_record *r)
{
    return (struct grid_key){
        .model_hash = rd_kernels()->checksum(r->model, strlen(r->model)), .step = r->step, .phase = r->phase};
}

static int add_grid(struct collector *c, const struct rd_cursor *cursor)
{
    struct rd_row_table *t = c->table;
    const struct rd_record *r = &cursor->record;
    if (!rd_is_row_table(r->dtype, r->ndim, r->shape))
        return rd_fail(c->err, -EBADMSG, "the record of the kind rows at step %" PRId64 " is no I64 [..., 3]", r->step);
    struct grid_key key = grid_key(r);
    int number = rd_table_add_key(&c->keys, &key, sizeof(key));
    if (number < 0 || !rd_grow(&c->latest, &c->latest_capacity, c->keys.count, sizeof(*c->latest)) ||
        !rd_grow(&c->sizes, &c->size_capacity, c->size_count + r->ndim, sizeof(*c->sizes)) ||
        !rd_grow(&t->grids, &t->grid_capacity, t->grid_count + 1, sizeof(*t->grids)))
        return rd_fail_memory(c->err);
    c->latest[number] =
        (struct latest_grid){.number = t->grid_count, .first_size = c->size_count, .ndim = r->ndim, .call = r->call};
    memcpy(c->sizes + c->size_count, r->shape, r->ndim * sizeof(*r->shape));
    c->size_count += r->ndim;
    struct rd_grid *grid = &t->grids[t->grid_count++];
    *grid = (struct rd_grid){
        .tokens = r->nbytes / sizeof(struct rd_token_row), .cached_tokens = c->cached_tokens, .index = r->index};
    c->cached_tokens = 0;
    return store_record(c, cursor, &grid->stored);
}

static bool is_whole_along(const struct rd_shard_place *place, const struct rd_record *r, uint32_t axis)
{
    const struct rd_place_axis *a = &place->axes[axis];
    return a->size == r->shape[axis] && a->span_count == 1;
}

/* A shard is taken if its rows are whole and no grid speaks of them, or if the caller has asked for its rank. */
static int check_place(struct collector *c, const struct rd_record *r, const struct latest_grid *grid)
{
    rd_fact_table_trim(&c->facts);
    const struct rd_shard_place *place = rd_facts_of(&c->facts, r->attributes)->place;
    if (!place)
        return c->facts.lacks_memory ? rd_fail_memory(c->err) : 0;
    bool is_slice = place->form == RD_PLACE_SPANS && place->ndim == r->ndim;
    if (is_slice && grid) {
        int64_t whole[RD_MAX_DIMS];
        for (uint32_t axis = 0; axis < r->ndim; axis++)
            whole[axis] = place->axes[axis].size;
        uint32_t covered = rd_grid_dimensions(grid->ndim, c->sizes + grid->first_size, r->ndim, whole);
        if (covered != rd_grid_dimensions(grid->ndim, c->sizes + grid->first_size, r->ndim, r->shape))
            return rd_fail(c->err, -EINVAL,
                           "%s at step %" PRId64 " of rank %u has only some of its call's tokens: join it with get()",
                           rd_quote(r->name).text, r->step, r->rank);
    }
    bool has_whole_rows = is_slice && place->term_count == 1 && (!r->ndim || is_whole_along(place, r, r->ndim - 1));
    if (has_whole_rows || c->filter->flags & RD_FILTER_RANK)
        return 0;
    return rd_fail(c->err, -EINVAL,
                   "%s at step %" PRId64 " of rank %u is a shard or a term of its rows: choose one rank=, or join "
                   "them with get()",
                   rd_quote(r->name).text, r->step, r->rank);
}

static int find_grid(struct collector *c, const struct rd_record *r, struct form *form)
{
    struct grid_key key = grid_key(r);
    int number = rd_kind_of_batch(r->kind) ? rd_table_find_key(&c->keys, &key) : -ENOENT;
    const struct latest_grid *grid = number < 0 ? NULL : &c->latest[number];
    int rc = check_place(c, r, grid);
    if (rc < 0 || !grid)
        return rc;
    if (rd_kind_gradient(r->kind) && r->call < grid->call)
        return rd_fail(c->err, -EINVAL,
                       "the gradient of %s at step %" PRId64 " came after a later call, so its tokens are not known",
                       rd_quote(r->name).text, r->step);
    uint32_t dimensions = rd_grid_dimensions(grid->ndim, c->sizes + grid->first_size, r->ndim, r->shape);
    if (!dimensions || !form->elements)
        return 0;
    form->grid = grid->number;
    form->is_grid_shaped = dimensions == r->ndim;
    if (!c->table->model && !(c->table->model = strdup(r->model)))
        return rd_fail_memory(c->err);
    return rd_stored_require(rd_kind_name(RD_KIND_ROWS), &c->table->grids[grid->number].stored, c->err);
}

/* All the records of a column must be of one tap and dtype. */
static int check_tap(struct collector *c, struct gathered *column, struct rd_field *field, const struct rd_record *r)
{
    if (!column->count) {
        column->kind = r->kind;
        column->model = strdup(r->model);
        field->dtype = r->dtype;
    }
    if (!column->model)
        return rd_fail_memory(c->err);
    if (r->kind != column->kind)
        return rd_fail(c->err, -EINVAL, "%s has several kinds: choose kind= from %s and %s", rd_quote(r->name).text,
                       rd_kind_name(column->kind), rd_kind_name(r->kind));
    if (strcmp(r->model, column->model) != 0)
        return rd_fail(c->err, -EINVAL, "%s is in several models: choose model= from %s and %s", rd_quote(r->name).text,
                       rd_quote(column->model).text, rd_quote(r->model).text);
    if (r->dtype != field->dtype)
        return rd_fail(c->err, -EINVAL, "%s is %s at first, but %s at step %" PRId64, rd_quote(r->name).text,
                       rd_dtype_name(field->dtype), rd_dtype_name(r->dtype), r->step);
    if (rd_dtypes[r->dtype].bits % 8)
        return rd_fail(c->err, -EINVAL, "%s is %s, whose elements are narrower than a byte: read it with get()",
                       rd_quote(r->name).text, rd_dtype_name(r->dtype));
    return 0;
}

static int add_record(struct collector *c, size_t number, const struct rd_cursor *cursor)
{
    const struct rd_record *r = &cursor->record;
    struct gathered *column = &c->columns[number];
    struct rd_field *field = &c->table->fields[number];
    int rc = check_tap(c, column, field, r);
    if (rc < 0)
        return rc;
    if (!rd_grow(&column->forms, &column->capacity, column->count + 1, sizeof(*column->forms)) ||
        !rd_grow(&field->records, &field->record_capacity, column->count + 1, sizeof(*field->records)))
        return rd_fail_memory(c->err);
    struct rd_stored *stored = &field->records[column->count];
    struct form *form = &column->forms[column->count++];
    *form = (struct form){.elements = r->nbytes / rd_dtype_bytes(r->dtype),
                          .last_size = r->ndim ? (uint64_t)r->shape[r->ndim - 1] : 1,
                          .grid = RD_NO_GRID,
                          .attempt = r->attempt,
                          .call = r->call,
                          .ndim = r->ndim};
    rc = store_record(c, cursor, stored);
    if (rc == 0 && r->nbytes)
        rc = rd_stored_require(r->name, stored, c->err);
    return rc < 0 ? rc : find_grid(c, r, form);
}

static bool is_grid_tap(uint32_t kind, uint32_t index)
{
    return kind == RD_KIND_ROWS && (index == RD_ROWS_TAKEN_IN || index == RD_ROWS_SAMPLED);
}

static int take_record(struct collector *c, const struct rd_cursor *cursor)
{
    const struct rd_record *r = &cursor->record;
    if (r->rank != c->rank || r->attempt != c->attempt) {
        rd_table_free(&c->keys);
        c->size_count = c->cached_tokens = 0;
        c->rank = r->rank;
        c->attempt = r->attempt;
    }
    if (r->flags & RD_TENSOR_RECOMPUTED)
        return 0;
    if (r->kind == RD_KIND_ROWS && r->index == RD_ROWS_CACHED)
        c->cached_tokens = r->nbytes / sizeof(struct rd_token_row);
    if (is_grid_tap(r->kind, r->index))
        return add_grid(c, cursor);
    if (c->filter->flags & RD_FILTER_CALL && r->call != c->filter->call)
        return 0;
    int rc = 0;
    for (size_t i = 0; i < c->table->field_count && rc == 0; i++)
        if (is_chosen(&c->choices[i], r->model, r->name, r->kind, r->index))
            rc = add_record(c, i, cursor);
    return rc;
}

static int take_records(struct collector *c, const struct rd_filter *filter, const struct rd_progress *progress)
{
    struct rd_cursor *cursor;
    const struct rd_record *record;
    int rc = rd_cursor_open(&cursor, c->table->run, filter, c->err);
    for (uint64_t done = 1; rc == 0 && (rc = rd_cursor_next(cursor, &record, c->err)) > 0; done++) {
        rc = take_record(c, cursor);
        if (rc == 0 && done % RECORDS_PER_REPORT == 0)
            rc = rd_progress_tell(progress, done, c->table->run->status.records, c->err);
    }
    rd_cursor_close(cursor);
    return rc;
}

/* Losses */

static bool may_be_needed(const struct collector *c, const struct rd_tap_entry *tap)
{
    for (size_t i = 0; tap && i < c->table->field_count; i++) {
        const char *model = c->columns[i].model;
        if (is_chosen(&c->choices[i], tap->model, tap->name, tap->kind, tap->index))
            return true;
        if (is_grid_tap(tap->kind, tap->index) && model && strcmp(model, tap->model) == 0)
            return rd_kind_of_batch(c->columns[i].kind);
    }
    return !tap;
}

static int refuse_loss(const struct rd_found_event *found, void *arg)
{
    struct collector *c = arg;
    const struct rd_event *event = &found->event;
    if (!rd_event_is_loss(event) || !may_be_needed(c, found->tap))
        return 0;
    return rd_fail(c->err, -ENODATA, "%s at step %" PRId64 " of rank %u was %s: %s",
                   found->tap ? rd_quote(found->tap->name).text : "a record", event->first_step, found->rank,
                   event->type == RD_EVENT_DROP ? "dropped" : "skipped", event->text);
}

/* Without an index file, nothing names the records that are gone. */
static int check_index(const struct rd_run *run, const struct rd_filter *filter, struct rd_error *err)
{
    uint32_t damaged = run->status.damaged_files;
    for (size_t i = 0; i < run->rank_count; i++)
        damaged -= run->ranks[i].lacks_segment; /* The records that it held say so themselves. */
    if (damaged)
        return rd_fail(err, -EBADMSG, "%s has damaged or missing files, so rows may be missing: see `ringdump verify`",
                       run->path);
    for (const struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++) {
        if (!rank->evicted_indexes || !rank->file_count || !rd_filter_wants_rank(filter, rank->number))
            continue;
        int64_t first_step = rank->files->summary.first_step;
        if (!(filter->flags & RD_FILTER_STEPS) || filter->first_step <= first_step)
            return rd_fail(err, -ENODATA,
                           "the records of rank %u up to step %" PRId64 " were evicted: choose later steps",
                           rank->number, first_step);
    }
    return 0;
}

static int scan(struct collector *c, const struct rd_progress *progress)
{
    const char *names[RD_MOST_FIELDS];
    struct rd_filter wide = *c->filter;
    wide.flags &= ~(RD_FILTER_INDEX | RD_FILTER_CALL);
    wide.name = wide.model = NULL;
    wide.glob = rd_kind_name(RD_KIND_ROWS);
    wide.more_globs = names;
    wide.more_glob_count = (uint32_t)c->table->field_count;
    wide.exclude_count = 0;
    wide.kinds = ROWS_BIT;
    for (size_t i = 0; i < c->table->field_count; i++) {
        names[i] = c->choices[i].name;
        wide.kinds |= c->choices[i].kinds;
    }
    int rc = take_records(c, &wide, progress);
    if (rc == 0)
        rc = rd_run_walk_events(c->table->run, &wide, RD_HIDE_REPLACED, refuse_loss, c, c->err);
    return rc < 0 ? rc : check_index(c->table->run, c->filter, c->err);
}

/* Side by side */

/* Negative if record `number` of column a comes before that of b, and 0 if they are of one call. */
static int compare_calls(const struct collector *c, size_t a, size_t b, size_t number)
{
    if (number == c->columns[a].count || number == c->columns[b].count)
        return (number == c->columns[a].count) - (number == c->columns[b].count);
    const struct rd_stored *x = &c->table->fields[a].records[number], *y = &c->table->fields[b].records[number];
    const struct form *f = &c->columns[a].forms[number], *g = &c->columns[b].forms[number];
    int64_t differences[] = {(int64_t)x->rank - y->rank, (int64_t)f->attempt - g->attempt, x->step - y->step,
                             (int64_t)f->call - g->call};
    for (size_t i = 0; i < rd_countof(differences); i++)
        if (differences[i])
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

static int check_partners(const struct collector *c, size_t first, size_t other)
{
    for (size_t number = 0; number <= c->columns[first].count; number++) {
        int order = compare_calls(c, first, other, number);
        if (!order)
            continue;
        size_t alone = order < 0 ? first : other;
        const struct rd_field *fields = c->table->fields;
        const struct rd_stored *stored = &fields[alone].records[number];
        return rd_fail(c->err, -ENODATA, "%s has no record beside call %u of %s at step %" PRId64 " of rank %u",
                       rd_quote(fields[first + other - alone].name).text, c->columns[alone].forms[number].call,
                       rd_quote(fields[alone].name).text, stored->step, stored->rank);
    }
    return 0;
}

/* Labels and token ids have an element where their grid has a token, or where another column has a row. */
static bool has_scalar_rows(const struct collector *c, const struct form *form, size_t number)
{
    for (size_t i = 0; i < c->table->field_count; i++) {
        const struct form *other = is_of_grids(&c->choices[i]) ? form : &c->columns[i].forms[number];
        if (other->ndim > form->ndim && other->elements && other->elements / other->last_size == form->elements)
            return true;
    }
    return !form->ndim || form->is_grid_shaped;
}

/* Give a part its rows and its grid by one more column, which must agree with those before it. */
static int fit_column(struct collector *c, size_t column, struct rd_row_part *part, bool is_first)
{
    struct rd_row_table *t = c->table;
    struct rd_field *field = &t->fields[column];
    const struct form *form = &c->columns[column].forms[part->number];
    bool is_scalar = has_scalar_rows(c, form, part->number);
    uint64_t width = is_scalar ? 1 : form->last_size, rows = form->elements ? form->elements / width : 0;
    if (!field->width) {
        field->is_scalar = is_scalar;
        field->width = rows ? width : 0;
        field->row_bytes = field->width * rd_dtype_bytes(field->dtype);
    }
    if (rows && width != field->width)
        return rd_fail(c->err, -EINVAL,
                       "the rows of %s have %" PRIu64 " elements at first, but %" PRIu64 " at step %" PRId64,
                       rd_quote(field->name).text, field->width, width, part->step);
    if (!is_first && rows != part->stored_rows)
        return rd_fail(c->err, -EINVAL,
                       "%s has %" PRIu64 " rows at step %" PRId64 ", but the names before it have %" PRIu64,
                       rd_quote(field->name).text, rows, part->step, part->stored_rows);
    part->rows = part->stored_rows = rows;
    if (part->grid == RD_NO_GRID)
        part->grid = form->grid;
    if (form->grid == RD_NO_GRID || form->grid == part->grid)
        return 0;
    int rc = rd_same_payloads(t, rd_kind_name(RD_KIND_ROWS), &t->grids[form->grid].stored, &t->grids[part->grid].stored,
                              c->err);
    if (rc == 0)
        return rd_fail(c->err, -EINVAL, "%s has other tokens than the names before it at step %" PRId64,
                       rd_quote(field->name).text, part->step);
    return rd_min(rc, 0);
}

static int fit_grid_column(struct collector *c, struct rd_field *field, const struct rd_row_part *part)
{
    if (part->grid == RD_NO_GRID || rd_rows_per_token(c->table, part) != 1)
        return rd_fail(c->err, -EINVAL, "the run does not give one token for each row at step %" PRId64, part->step);
    if (!rd_grow(&field->records, &field->record_capacity, part->number + 1, sizeof(*field->records)))
        return rd_fail_memory(c->err);
    field->dtype = RD_I64;
    field->width = RD_ROW_COLUMNS;
    field->row_bytes = sizeof(struct rd_token_row);
    field->records[part->number] = c->table->grids[part->grid].stored;
    return 0;
}

static int add_part(struct collector *c, size_t first, size_t number)
{
    struct rd_row_table *t = c->table;
    const struct form *form = &c->columns[first].forms[number];
    const struct rd_stored *stored = &t->fields[first].records[number];
    struct rd_row_part part = {.step = stored->step,
                               .number = number,
                               .grid = RD_NO_GRID,
                               .rank = stored->rank,
                               .attempt = form->attempt,
                               .call = form->call};
    int rc = 0;
    for (size_t i = 0; i < t->field_count && rc == 0; i++)
        if (!is_of_grids(&c->choices[i]))
            rc = fit_column(c, i, &part, i == first);
    for (size_t i = 0; i < t->field_count && rc == 0 && part.rows; i++)
        if (is_of_grids(&c->choices[i]))
            rc = fit_grid_column(c, &t->fields[i], &part);
    if (rc < 0 || !part.rows)
        return rc;
    if (!rd_grow(&t->parts, &t->part_capacity, t->part_count + 1, sizeof(part)))
        return rd_fail_memory(c->err);
    t->parts[t->part_count++] = part;
    return 0;
}

static int make_parts(struct collector *c)
{
    size_t first = 0, count = c->table->field_count;
    while (first < count && is_of_grids(&c->choices[first]))
        first++;
    if (first == count)
        return rd_fail(c->err, -EINVAL, "the records of the kind rows can only be read beside a tensor");
    int rc = 0;
    for (size_t i = first + 1; i < count && rc == 0; i++)
        if (!is_of_grids(&c->choices[i]))
            rc = check_partners(c, first, i);
    for (size_t number = 0; number < c->columns[first].count && rc == 0; number++)
        rc = add_part(c, first, number);
    return rc;
}

static int by_step(const void *left, const void *right)
{
    const struct rd_row_part *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static int number_rows(struct rd_row_table *t, struct rd_error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < t->part_count; i++)
        if (t->parts[i].rows)
            t->parts[kept++] = t->parts[i];
    t->part_count = kept;
    if (!kept)
        return rd_fail(err, -ENODATA, "%s has no rows, or only padding", rd_quote(t->fields->name).text);
    qsort(t->parts, kept, sizeof(*t->parts), by_step);
    for (struct rd_row_part *part = t->parts; part < t->parts + kept; part++) {
        part->first_row = t->rows;
        if (part->rows > INT64_MAX / 4 - t->rows)
            return rd_fail(err, -EOVERFLOW, "%s has too many rows", rd_quote(t->fields->name).text);
        t->rows += part->rows;
    }
    return 0;
}

static int collect(struct rd_row_table *t, const struct rd_filter *filter, const struct rd_field_choice *choices,
                   const struct rd_progress *progress, struct rd_error *err)
{
    struct collector c = {.table = t, .filter = filter, .choices = choices, .err = err};
    int rc = scan(&c, progress);
    if (rc == 0)
        rc = make_parts(&c);
    for (size_t i = 0; i < t->field_count; i++) {
        free(c.columns[i].forms);
        free(c.columns[i].model);
    }
    rd_fact_table_free(&c.facts);
    rd_table_free(&c.keys);
    free(c.latest);
    free(c.sizes);
    return rc;
}

static struct rd_row_table *new_table(const struct rd_field_choice *choices, size_t count)
{
    struct rd_row_table *t = calloc(1, sizeof(*t));
    bool is_whole = t && (t->fields = calloc(count, sizeof(*t->fields)));
    for (size_t i = 0; is_whole && i < count; i++)
        is_whole = (t->fields[t->field_count++].name = strdup(choices[i].name));
    if (is_whole)
        return t;
    rd_row_table_free(t);
    return NULL;
}

int rd_row_table_open(struct rd_row_table **table, const char *path, const struct rd_filter *filter,
                      const struct rd_field_choice *choices, size_t count, const struct rd_progress *progress,
                      struct rd_error *err)
{
    *table = NULL;
    if (!count || count > RD_MOST_FIELDS)
        return rd_fail(err, -EINVAL, "a table of rows takes 1 to %d names, not %zu", RD_MOST_FIELDS, count);
    struct rd_filter checked;
    int rc = rd_filter_copy(&checked, filter, err);
    if (rc < 0)
        return rc;
    struct rd_row_table *t = new_table(choices, count);
    rc = t ? rd_run_open_for(&t->run, path, &checked, err) : rd_fail_memory(err);
    if (rc == 0)
        rc = collect(t, &checked, choices, progress, err);
    if (rc == 0)
        rc = rd_leave_out_replicas(t, checked.rank_count > 0, err);
    if (rc == 0)
        rc = rd_keep_real_tokens(t, progress, err);
    if (rc == 0)
        rc = number_rows(t, err);
    rd_filter_free(&checked);
    if (rc < 0)
        rd_row_table_free(t);
    else
        *table = t;
    return rc;
}
