/* Which tensors stand at the same place in each layer. Names do not count: a layer is a stretch of ops and widths that
 * comes again. A tensor's like is the nearest one whose surroundings repeat its own furthest. */
#include <stdlib.h>

#include "answers/port/run.h"

#define LONGEST_LAYER 1024 /* In tensors. */
#define ENOUGH_ALIKE 32    /* So many alike in a row tell a layer from a few like tensors within one. */
#define MOST_TRIED 256

struct sequence {
    uint32_t *tensors; /* The floats of the pass. */
    uint32_t *sorts;   /* Each one's kind, op and width, as a number. */
    uint32_t *before;  /* The place of the last one of the same sort, or RD_NONE. */
    uint32_t *after;
    uint32_t count;
};

/* How long the stretch around `early` is that comes again around `late`, or 0 if it is too short to be a layer. */
static uint32_t likeness(const struct sequence *s, uint32_t early, uint32_t late)
{
    uint32_t length = 1;
    for (uint32_t i = 1; length < ENOUGH_ALIKE && i <= early && s->sorts[early - i] == s->sorts[late - i]; i++)
        length++;
    for (uint32_t i = 1; length < ENOUGH_ALIKE && late + i < s->count && s->sorts[early + i] == s->sorts[late + i]; i++)
        length++;
    return length >= rd_min(late - early, (uint32_t)ENOUGH_ALIKE / 2) ? length : 0;
}

/* Follow the chain one way, and give the likest place. Returns its likeness. */
static uint32_t likest(const struct sequence *s, uint32_t place, const uint32_t *chain, uint32_t *found)
{
    uint32_t best = 0, tried = 0;
    for (uint32_t other = chain[place]; other != RD_NONE && best < ENOUGH_ALIKE && tried++ < MOST_TRIED;
         other = chain[other]) {
        if (rd_max(place, other) - rd_min(place, other) > LONGEST_LAYER)
            break;
        uint32_t length = likeness(s, rd_min(place, other), rd_max(place, other));
        if (length > best) {
            best = length;
            *found = other;
        }
    }
    return best;
}

static int list_floats(struct sequence *s, const struct rd_port_run *run, const struct rd_port_pass *pass)
{
    struct rd_table sorts = {};
    uint32_t *latest = calloc(pass->end - pass->first + 1, sizeof(*latest)); /* By sort: 1 + its last place. */
    int sort = latest ? 0 : -ENOMEM;
    for (uint32_t i = pass->first; i < pass->end && sort >= 0; i++) {
        const struct rd_tap_entry *tap = rd_port_tap(run, i);
        if (!rd_port_is_float(&run->tensors[i]) || rd_kept_elements(run->tensors[i].record) == 1)
            continue;
        uint64_t key[] = {tap->kind, (uintptr_t)tap->op_type, (uint64_t)rd_port_width(run, i), tap->index,
                          run->tensors[i].addend != RD_NONE};
        sort = rd_table_add_key(&sorts, key, sizeof(key));
        if (sort < 0)
            break;
        uint32_t place = s->count++;
        s->tensors[place] = i;
        s->sorts[place] = (uint32_t)sort;
        s->before[place] = latest[sort] - 1;
        s->after[place] = RD_NONE;
        if (latest[sort])
            s->after[latest[sort] - 1] = place;
        latest[sort] = place + 1;
    }
    rd_table_free(&sorts);
    free(latest);
    return rd_min(sort, 0);
}

static int add_member(struct rd_port_run *run, uint32_t number, uint32_t family, uint32_t *sizes)
{
    struct rd_port_tensor *tensor = &run->tensors[number];
    tensor->family = family;
    tensor->layer = sizes[family]++;
    int member = rd_table_add_key(&run->members, (const int64_t[]){family, tensor->layer}, 2 * sizeof(int64_t));
    if (member >= 0)
        run->member_tensors[member] = number;
    return rd_min(member, 0);
}

/* A tensor of the first layer has a better like after it than any before it. */
static int join_likes(const struct sequence *s, struct rd_port_run *run, uint32_t *sizes)
{
    int rc = 0;
    for (uint32_t place = 0; place < s->count && rc == 0; place++) {
        uint32_t early = 0, late = 0;
        uint32_t backwards = likest(s, place, s->before, &early);
        if (backwards < 2 || backwards < likest(s, place, s->after, &late))
            continue;
        if (run->tensors[s->tensors[early]].family == RD_NONE)
            rc = add_member(run, s->tensors[early], (uint32_t)run->family_count++, sizes);
        if (rc == 0)
            rc = add_member(run, s->tensors[place], run->tensors[s->tensors[early]].family, sizes);
    }
    return rc;
}

int rd_port_find_families(struct rd_port_run *run, uint32_t number)
{
    const struct rd_port_pass *pass = &run->passes[number];
    size_t most = pass->end - pass->first + 1;
    uint32_t *arrays = calloc(5 * most, sizeof(uint32_t));
    run->member_tensors = calloc(most, sizeof(*run->member_tensors));
    int rc = arrays && run->member_tensors ? 0 : -ENOMEM;
    if (rc == 0) {
        struct sequence s = {
            .tensors = arrays, .sorts = arrays + most, .before = arrays + 2 * most, .after = arrays + 3 * most};
        rc = list_floats(&s, run, pass);
        if (rc == 0)
            rc = join_likes(&s, run, arrays + 4 * most);
    }
    free(arrays);
    return rc;
}

uint32_t rd_port_member(const struct rd_port_run *run, uint32_t family, int64_t layer)
{
    int member = rd_table_find_key(&run->members, (const int64_t[]){family, layer});
    return member < 0 ? RD_NONE : run->member_tensors[member];
}
