/* Taking two runs through their steps together, a batch at a time.
 *
 * Jobs of one size go rank by rank, which needs little memory however many ranks there are. Others, and those that turn
 * out to be sharded differently, go with all their ranks together. */
#include "analysis/diff.h"
#include "base/sized.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define DTYPE_SAMPLE_RECORDS 20000
#define PORT_FLAGS (RD_DIFF_BY_VALUES | RD_DIFF_ALIGN_TOKENS)

static int key_of(struct rd_sweep *sweep, int side, const struct rd_tap_entry *tap)
{
    struct rd_diff *d = (struct rd_diff *)sweep;
    char name[RD_MAX_NAME_BYTES + 1];
    char module[RD_MAX_NAME_BYTES + 1]; /* The name map applies to the module in an operator's name. */
    size_t length = strcspn(tap->name, tap->flags & RD_TAP_OPERATOR ? "/" : "");
    snprintf(module, sizeof(module), "%.*s", (int)length, tap->name);
    rd_names_apply(side == RD_SIDE_B ? NULL : d->names, side == RD_SIDE_A ? d->names_used : NULL, module, name);
    return rd_table_addf(&d->keys, "%s%s %u %u", name, tap->name + length, tap->kind, tap->index);
}

static int visit(struct rd_sweep *sweep, struct rd_error *err)
{
    struct rd_diff *d = (struct rd_diff *)sweep;
    return rd_calls_match(&d->calls) < 0 ? rd_fail_memory(err) : rd_pair_batches(d, err);
}

static int visit_large(struct rd_sweep *sweep, int64_t step, struct rd_error *err)
{
    return rd_pair_large_step((struct rd_diff *)sweep, step, err);
}

/* Under mixed precision, an f32 tensor has the error of the bf16 ones that it was made from, filtered out or not. */
static int sample_dtypes(struct rd_diff *d, struct rd_run *run, struct rd_error *err)
{
    struct rd_cursor *c;
    const struct rd_record *r;
    int rc = rd_cursor_open(&c, run, NULL, err);
    for (int i = 0; rc >= 0 && i < DTYPE_SAMPLE_RECORDS; i++) {
        rc = rd_cursor_next(c, &r, err);
        if (rc <= 0)
            break;
        d->coarsest = rd_coarser(d->coarsest, r->dtype);
    }
    rd_cursor_close(c);
    return rd_min(rc, 0);
}

static uint32_t stated_world_size(const struct rd_run *run)
{
    uint32_t size = 0;
    for (const struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++)
        for (size_t i = 0; i < rank->file_count; i++)
            size = rd_max(size, rank->files[i].header.world_size);
    return size;
}

/* The fewest ranks that a side's job can have had. */
static uint64_t job_size(const struct rd_diff *d, enum rd_side side)
{
    const struct rd_run *run = d->sweep.batches[side].run;
    return rd_max((uint64_t)d->world_sizes[side], (uint64_t)run->ranks[run->rank_count - 1].number + 1);
}

static bool can_go_by_rank(const struct rd_diff *d)
{
    for (int side = RD_SIDE_B; side < d->sweep.count; side++)
        if (d->world_sizes[side] != d->world_sizes[RD_SIDE_A] && job_size(d, side) != job_size(d, RD_SIDE_A))
            return false;
    return true;
}

static int sweep_rank(struct rd_sweep *s, uint32_t rank, struct rd_error *err)
{
    for (int side = 0; side < s->count; side++) {
        s->batches[side].filter.flags |= RD_FILTER_RANK;
        s->batches[side].filter.rank = rank;
    }
    return rd_sweep_run(s, err);
}

static int sweep_each_rank(struct rd_sweep *s, struct rd_error *err)
{
    const struct rd_run *a = s->batches[RD_SIDE_A].run, *b = s->batches[RD_SIDE_B].run;
    int rc = 0;
    for (size_t i = 0; i < a->rank_count && rc == 0; i++)
        rc = sweep_rank(s, a->ranks[i].number, err);
    for (size_t i = 0; i < b->rank_count && rc == 0; i++)
        if (!rd_rank_numbered(a, b->ranks[i].number))
            rc = sweep_rank(s, b->ranks[i].number, err);
    for (int side = 0; side < s->count; side++)
        s->batches[side].filter.flags &= ~RD_FILTER_RANK;
    return rc;
}

/* A run that never trains has its evaluation compared with the other's training. A probe is no such stand-in. */
static int choose_main_phases(struct rd_diff *d, struct rd_error *err)
{
    for (int side = 0; side < d->sweep.count; side++) {
        struct rd_batch *b = &d->sweep.batches[side];
        int phase = rd_run_main_phase(b->run, &b->filter, err);
        if (phase < 0)
            return phase;
        bool wants_training = rd_filter_wants_phase(&b->filter, RD_PHASE_TRAINING);
        d->main_phases[side] = phase == RD_PHASE_PROBE && wants_training ? RD_PHASE_TRAINING : (uint32_t)phase;
    }
    return 0;
}

/* Have the batches take the main phases, or one side phase. Returns whether either run is known to have records of it.
 */
static bool select_phase(struct rd_diff *d, uint32_t side_phase)
{
    bool is_seen = false;
    d->side_phase = side_phase;
    for (int side = 0; side < d->sweep.count; side++) {
        struct rd_batch *b = &d->sweep.batches[side];
        uint64_t main = UINT64_C(1) << d->main_phases[side];
        uint64_t shown = side_phase == RD_PHASE_TRAINING ? main : UINT64_C(1) << side_phase & ~main;
        b->hidden_phases = ~shown;
        is_seen |= side != RD_SIDE_NOISE && b->seen_phases & shown;
    }
    return is_seen;
}

/* Each phase has a sweep of its own, so that it shifts no other's calls. The first shows which others there are. */
static int sweep_phases(struct rd_diff *d, int (*sweep)(struct rd_sweep *, struct rd_error *), struct rd_error *err)
{
    int rc = 0;
    uint32_t last = d->sweep.takes == RD_TAKES_OPERATORS ? RD_PHASE_EVALUATION : RD_PHASE_PROBE;
    for (uint32_t phase = RD_PHASE_TRAINING; phase <= last && rc == 0; phase++)
        if (select_phase(d, phase) || phase == RD_PHASE_TRAINING)
            rc = sweep(&d->sweep, err);
    select_phase(d, RD_PHASE_TRAINING);
    return rc;
}

static int sweep_ranks(struct rd_diff *d, struct rd_error *err)
{
    struct rd_sweep *s = &d->sweep;
    for (int side = 0; side < s->count; side++)
        d->world_sizes[side] = stated_world_size(s->batches[side].run);
    d->calls.ranks_differ = job_size(d, RD_SIDE_A) != job_size(d, RD_SIDE_B);
    bool chosen = s->batches[RD_SIDE_A].filter.flags & RD_FILTER_RANK;
    int rc = RD_START_OVER;
    if (can_go_by_rank(d))
        rc = sweep_phases(d, chosen ? rd_sweep_run : sweep_each_rank, err);
    if (rc != RD_START_OVER)
        return rc;
    for (int side = 0; side < s->count; side++)
        if (s->batches[side].filter.rank >= job_size(d, side))
            s->batches[side].filter.flags &= ~RD_FILTER_RANK;
    rd_findings_free(&d->findings);
    d->together = true;
    d->calls.layouts_differ = true;
    s->done = 0;
    return sweep_phases(d, rd_sweep_run, err);
}

static bool has_operators(const struct rd_batch *b)
{
    for (size_t i = 0; i < b->catalog.count; i++)
        if (b->catalog.taps[i].flags & RD_TAP_OPERATOR)
            return true;
    return false;
}

static int note_operators(struct rd_sweep *s, struct rd_error *err)
{
    (void)err;
    struct rd_diff *d = (struct rd_diff *)s;
    bool in_both = has_operators(&s->batches[RD_SIDE_A]) && has_operators(&s->batches[RD_SIDE_B]);
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < s->batches[side].count; i++)
            rd_findings_note(d, in_both ? RD_NOTE_SPLIT_OPERATORS : RD_NOTE_ONE_RUNS_OPERATORS, side,
                             &s->batches[side].records[i]);
    return 0;
}

static int note_large_step(struct rd_sweep *s, int64_t step, struct rd_error *err)
{
    int rc = 0;
    for (int side = 0; side < 2 && rc == 0; side++) {
        struct rd_batch_reader reader;
        rc = rd_batch_open(&reader, &s->batches[side], step, step, err);
        for (int more = 1; more > 0 && rc == 0;) {
            more = rd_batch_read(s, &reader, RD_MIB, err);
            rc = more < 0 ? more : note_operators(s, err);
        }
        rd_cursor_close(reader.cursor);
        rd_batch_clear(&s->batches[side]);
    }
    return rc;
}

/* The first pass has passed over the operators, but has put their taps in the catalogs. */
static int sweep_operators(struct rd_diff *d, struct rd_error *err)
{
    struct rd_sweep *s = &d->sweep;
    struct rd_findings *f = &d->findings;
    bool in_a = has_operators(&s->batches[RD_SIDE_A]), in_b = has_operators(&s->batches[RD_SIDE_B]);
    if (!in_a && !in_b)
        return 0;
    bool can_align = in_a && in_b && !d->together && !f->splits_differ && !f->notes[RD_NOTE_EARLIER_SUM].count;
    f->other_pairs = f->counts[RD_IDENTICAL] + f->counts[RD_CLOSE];
    s->takes = RD_TAKES_OPERATORS;
    s->visit = can_align ? rd_operators_visit : note_operators;
    s->visit_large = can_align ? rd_operators_visit_large : note_large_step;
    s->span = 0;
    bool chosen = s->batches[RD_SIDE_A].filter.flags & RD_FILTER_RANK;
    return sweep_phases(d, chosen || !can_align ? rd_sweep_run : sweep_each_rank, err);
}

static bool is_same_folder(const char *a, const char *b)
{
    struct stat x, y;
    return a && b && stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static int read_options(struct rd_diff_options *options, const struct rd_diff_options *given, const char *b,
                        struct rd_error *err)
{
    *options = (struct rd_diff_options){.size = sizeof(*options)};
    int rc = given ? rd_sized_read(options, given, "options", err) : 0;
    if (rc < 0)
        return rc;
    bool exact = options->flags & RD_DIFF_EXACT;
    if (options->flags & ~(RD_DIFF_EXACT | PORT_FLAGS))
        return rd_fail(err, -EINVAL, "the options have an unknown flag");
    if (!(options->tolerance >= 0 && options->tolerance < INFINITY))
        return rd_fail(err, -EINVAL, "the tolerance is negative or not finite");
    if (options->noise && is_same_folder(options->noise, b))
        return rd_fail(err, -EINVAL, "the noise run is the second run itself, which would excuse every error");
    if (exact && (options->noise || options->tolerance))
        return rd_fail(err, -EINVAL, "an exact diff takes neither noise nor a tolerance");
    if (options->flags & PORT_FLAGS && (exact || options->noise))
        return rd_fail(err, -EINVAL,
                       "a diff that matches values or aligns tokens is never exact, and needs no noise run");
    if (options->save_names && !(options->flags & RD_DIFF_BY_VALUES))
        return rd_fail(err, -EINVAL, "only a diff that matches values has names to save");
    return 0;
}

static int open_diff(struct rd_diff *d, const char *a, const char *b, const struct rd_filter *filter,
                     struct rd_error *err)
{
    bool exact = d->options.flags & RD_DIFF_EXACT;
    int rc = d->options.names ? rd_names_parse(d->options.names, &d->names, err) : 0;
    int sides = d->options.noise ? 3 : 2;
    const char *paths[] = {a, b, d->options.noise};
    for (int side = 0; side < sides && rc == 0; side++) {
        struct rd_batch *batch = &d->sweep.batches[side];
        rc = rd_sweep_open(&d->sweep, paths[side], filter, err);
        if (rc == 0 && !exact)
            rc = sample_dtypes(d, batch->run, err);
        if (side != RD_SIDE_A && rd_names_differ(&d->options))
            rd_filter_free(&batch->filter);
    }
    return rc < 0 ? rc : choose_main_phases(d, err);
}

int rd_diff_answer(const char *a, const char *b, const struct rd_filter *filter, const struct rd_diff_options *options,
                   const struct rd_progress *progress, struct rd_diff_listener *listener, json_t **answer,
                   struct rd_error *err)
{
    struct rd_diff_options checked;
    *answer = NULL;
    int rc = read_options(&checked, options, b, err);
    if (rc < 0)
        return rc;
    if (checked.flags & PORT_FLAGS)
        return rd_port_diff_answer((const char *const[]){a, b}, filter, &checked, progress, listener, answer, err);
    struct rd_diff *d = calloc(1, sizeof(*d));
    if (!d)
        return rd_fail_memory(err);
    d->options = checked;
    d->sweep = (struct rd_sweep){.key_of = key_of, .visit = visit, .visit_large = visit_large, .progress = progress};
    d->sweep.takes = RD_TAKES_NO_OPERATORS;
    d->calls.sweep = &d->sweep;
    d->listener = listener;
    d->names_used = json_object();
    d->coarsest = RD_F64;
    rc = open_diff(d, a, b, filter, err);
    if (rc == 0)
        rc = sweep_ranks(d, err);
    if (rc == 0)
        rc = sweep_operators(d, err);
    if (rc == 0)
        rc = rd_findings_conclude(d, answer, err);
    if (rc == RD_FOUND || rc == RD_INCOMPLETE) {
        int searched = rd_shift_find(d, *answer, err);
        rc = searched < 0 ? searched : rc;
    }
    rd_calls_free(&d->calls);
    rd_findings_free(&d->findings);
    rd_sweep_free(&d->sweep);
    for (int side = 0; side < RD_SIDE_COUNT; side++)
        free(d->wholes[side].parts);
    json_decref(d->names);
    json_decref(d->unpaired_calls);
    json_decref(d->names_used);
    rd_table_free(&d->keys);
    free(d->measure.sums);
    free(d->slots);
    free(d->table);
    free(d);
    return rc;
}

bool rd_diff_is_blank(json_t *answer)
{
    const char *outcome;
    json_t *count, *counts = json_object_get(answer, "counts"), *status = json_object_get(answer, "status");
    json_object_foreach (counts, outcome, count)
        if (json_integer_value(count))
            return false;
    return counts && !json_object_get(answer, "pairs") && rd_status_is_complete(json_object_get(status, "a")) &&
           rd_status_is_complete(json_object_get(status, "b"));
}

const char *rd_diff_noise_of(const struct rd_diff_options *given)
{
    struct rd_diff_options options;
    return given && rd_sized_read(&options, given, "options", NULL) == 0 ? options.noise : NULL;
}

int rd_diff_options_for_part(struct rd_diff_options *options, const struct rd_diff_options *given, const char *part,
                             const char *const *paths, struct rd_error *err)
{
    *options = (struct rd_diff_options){.size = sizeof(*options)};
    int rc = given ? rd_sized_read(options, given, "options", err) : 0;
    options->size = sizeof(*options);
    options->noise = paths[RD_SIDE_NOISE];
    if (strcmp(part, RD_MAIN_PART) != 0)
        options->save_names = NULL;
    return rc;
}

static int diff_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    const struct rd_query *query = arg;
    struct rd_diff_options options;
    int rc = rd_diff_options_for_part(&options, query->options, part, paths, err);
    if (rc < 0)
        return rc;
    return rd_diff_answer(paths[RD_SIDE_A], paths[RD_SIDE_B], query->filter, &options, query->progress, NULL, answer,
                          err);
}

int rd_diff(const char *a, const char *b, const struct rd_filter *filter, const struct rd_diff_options *options,
            const struct rd_progress *progress, char **json, struct rd_error *err)
{
    struct rd_query query = {.filter = filter, .options = options, .progress = progress};
    struct rd_job_question question = {
        .runs = {a, b, rd_diff_noise_of(options)},
        .ask = diff_part,
        .is_blank = rd_diff_is_blank,
        .arg = &query,
    };
    return rd_answer_job(&question, json, err);
}
