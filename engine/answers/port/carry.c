/* Carrying twins over from one stage to another. A gradient has the name of its tensor in each run, and the same
 * layout. A parameter's name begins with that of its module. */
#include <stdio.h>
#include <stdlib.h>

#include "answers/port/stage.h"

#define MOST_COPIES 8

/* One run's tensors of the searched pass, chained by a key. */
struct directory {
    struct rd_table keys;
    uint32_t *firsts; /* By key: 1 + its first tensor. */
    uint32_t *next;   /* By tensor: 1 + the next with its key. */
};

struct key {
    char text[RD_MAX_NAME_BYTES + 64];
};

typedef struct key key_maker(const struct rd_port_run *run, uint32_t tensor);

/* It is the same for a tensor and its gradient. */
static struct key own_key(const struct rd_port_run *run, uint32_t tensor)
{
    const struct rd_tap_entry *tap = rd_port_tap(run, tensor);
    bool is_input = tap->kind == RD_KIND_INPUT || tap->kind == RD_KIND_GRAD_INPUT;
    uint32_t call = rd_kind_of_parameter(tap->kind) ? 0 : run->tensors[tensor].record->call;
    struct key key;
    snprintf(key.text, sizeof(key.text), "%d %u %u %s", is_input, tap->index, call, tap->name);
    return key;
}

/* It is the same for a module's output and its parameters. */
static struct key module_key(const struct rd_port_run *run, uint32_t tensor)
{
    const struct rd_tap_entry *tap = rd_port_tap(run, tensor);
    const char *dot = rd_kind_of_parameter(tap->kind) ? strrchr(tap->name, '.') : NULL;
    struct key key;
    snprintf(key.text, sizeof(key.text), "%.*s", dot ? (int)(dot - tap->name) : RD_MAX_NAME_BYTES, tap->name);
    return key;
}

static int fill(struct directory *d, const struct rd_port *port, int side, key_maker *key_of)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, side);
    d->firsts = calloc(pass->end + 1, sizeof(*d->firsts));
    d->next = calloc(pass->end + 1, sizeof(*d->next));
    if (!d->firsts || !d->next)
        return rd_fail_memory(port->err);
    for (uint32_t i = pass->end; i-- > pass->first;) {
        int number = rd_table_add(&d->keys, key_of(&port->runs[side], i).text);
        if (number < 0)
            return rd_fail_memory(port->err);
        d->next[i] = d->firsts[number];
        d->firsts[number] = i + 1;
    }
    return 0;
}

static void empty(struct directory *d)
{
    rd_table_free(&d->keys);
    free(d->firsts);
    free(d->next);
}

struct carrier {
    struct rd_port *port;
    const struct rd_port *source;
    key_maker *key_of;
    struct directory directories[2];
    uint32_t *next_copies[2]; /* By the source's tensor: 1 + its next copy. */
    bool *is_paired[2];       /* Before this began. */
};

static int chain_copies(struct carrier *c, int side)
{
    const struct rd_port_pass *pass = rd_searched_pass(c->source, side);
    uint32_t *next = c->next_copies[side] = calloc(pass->end + 1, sizeof(uint32_t));
    for (uint32_t i = pass->end; next && i-- > pass->first;) {
        uint32_t original = c->source->runs[side].tensors[i].original;
        if (original == i)
            continue;
        next[i] = next[original];
        next[original] = i + 1;
    }
    return next ? 0 : rd_fail_memory(c->port->err);
}

/* List the unpaired tensors that go with a tensor of the source or with its copies. Returns their number. */
static size_t list_heirs(const struct carrier *c, int side, uint32_t tensor, uint32_t heirs[MOST_COPIES])
{
    const struct rd_port_run *run = &c->port->runs[side], *source = &c->source->runs[side];
    const struct directory *d = &c->directories[side];
    size_t count = 0;
    for (uint32_t copy = source->tensors[tensor].original + 1; copy; copy = c->next_copies[side][copy - 1]) {
        int number = rd_table_find(&d->keys, c->key_of(source, copy - 1).text);
        for (uint32_t i = number < 0 ? 0 : d->firsts[number]; i && count < MOST_COPIES; i = d->next[i - 1]) {
            uint32_t heir = run->tensors[i - 1].original;
            size_t at = 0;
            while (at < count && heirs[at] != heir)
                at++;
            if (at == count && !c->is_paired[side][heir] && rd_port_is_float(&run->tensors[heir]))
                heirs[count++] = heir;
        }
    }
    return count;
}

/* The values of a square weight's gradient must not choose whether it is transposed. The weight has shown that. */
static struct rd_columns columns_to_carry(const struct carrier *c, const struct rd_port_pair *source)
{
    struct rd_columns columns = source->columns;
    const struct rd_kept *k = rd_pair_tensor(c->source, source, 0)->record;
    const int64_t *shape = rd_kept_shape(c->source->runs[0].batch, k);
    if (c->source->stage == RD_STAGE_WEIGHTS && k->ndim == 2 && shape[0] == shape[1])
        columns.orientation = source->layout & RD_LAYOUT_TRANSPOSED ? RD_TRANSPOSED : RD_SAME_WAY;
    return columns;
}

/* A tensor and its copy may have different users, and so different gradients. The nearest two go together. */
static int carry_gradient(struct carrier *c, const struct rd_port_pair *source)
{
    uint32_t heirs[2][MOST_COPIES];
    size_t counts[] = {list_heirs(c, 0, source->tensors[0], heirs[0]), list_heirs(c, 1, source->tensors[1], heirs[1])};
    struct rd_port_pair best = {}, pair;
    struct rd_columns columns = columns_to_carry(c, source);
    for (size_t i = 0; i < counts[0] * counts[1]; i++) {
        int rc = rd_port_make_pair(c->port, heirs[0][i / counts[1]], heirs[1][i % counts[1]], &columns, &pair);
        if (rc < 0)
            return rc;
        if (pair.now.rows && (!best.now.rows || pair.apart < best.apart / 2))
            best = pair;
    }
    best.basis = RD_BY_FORWARD;
    return best.now.rows ? rd_port_add_pair(c->port, &best) : 0;
}

/* Only parameters with as many elements are paired, since their values give no layout. */
static int carry_parameters(struct carrier *c, const struct rd_port_pair *source)
{
    uint32_t heirs[2][MOST_COPIES];
    size_t counts[] = {list_heirs(c, 0, source->tensors[0], heirs[0]), list_heirs(c, 1, source->tensors[1], heirs[1])};
    for (size_t i = 0; i < counts[0] * counts[1]; i++) {
        uint32_t a = heirs[0][i / counts[1]], b = heirs[1][i % counts[1]];
        const struct rd_kept *x = c->port->runs[0].tensors[a].record, *y = c->port->runs[1].tensors[b].record;
        if (c->is_paired[0][a] || c->is_paired[1][b] || rd_kept_elements(x) != rd_kept_elements(y))
            continue;
        struct rd_port_pair pair;
        int rc = rd_port_make_pair(c->port, a, b, NULL, &pair);
        /* With the same norm, they may have the same values in a layout that is not known. */
        pair.basis = pair.apart > RD_TWIN_ERROR && fabs(pair.now.size_ratio - 1) < 0.05 ? RD_BY_ORDER : RD_BY_FORWARD;
        if (rc == 0 && pair.now.rows)
            rc = rd_port_add_pair(c->port, &pair);
        if (rc < 0)
            return rc;
        c->is_paired[0][a] = c->is_paired[1][b] = pair.now.rows;
    }
    return 0;
}

static int carry(struct carrier *c, int (*carry_one)(struct carrier *c, const struct rd_port_pair *source))
{
    if (!c->source->searched)
        return 0;
    int rc = 0;
    for (int side = 0; side < 2 && rc == 0; side++) {
        c->is_paired[side] = rd_port_list_paired(c->port, side);
        rc = c->is_paired[side] ? fill(&c->directories[side], c->port, side, c->key_of) : rd_fail_memory(c->port->err);
        if (rc == 0)
            rc = chain_copies(c, side);
    }
    for (size_t i = 0; i < c->source->pairs.count && rc == 0; i++) {
        const struct rd_port_pair *pair = &c->source->pairs.items[i];
        rc = pair->basis == RD_BY_ORDER || pair->apart > RD_TWIN_ERROR / 2 ? 0 : carry_one(c, pair);
    }
    for (int side = 0; side < 2; side++) {
        empty(&c->directories[side]);
        free(c->next_copies[side]);
        free(c->is_paired[side]);
    }
    rd_port_tidy_pairs(c->port);
    return rc;
}

int rd_port_carry_twins(struct rd_port *port, const struct rd_port *source)
{
    return carry(&(struct carrier){.port = port, .source = source, .key_of = own_key}, carry_gradient);
}

int rd_port_pair_by_owners(struct rd_port *port, const struct rd_port *forward)
{
    return carry(&(struct carrier){.port = port, .source = forward, .key_of = module_key}, carry_parameters);
}
