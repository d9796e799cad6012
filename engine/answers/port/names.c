/* Pairing by names, with or without a name map. The layouts are still found by value. */
#include <stdlib.h>

#include "answers/port/stage.h"

#define MOST_NAMESAKES 256
#define AGREEING_SHARE 0.8 /* If so many of the twins have one name, the names mean the same in both runs. */

/* B's tensors, chained by name. */
struct directory {
    struct rd_table names;
    uint32_t *firsts; /* By name. */
    uint32_t *next;   /* By place in the pass. */
};

static bool may_pair(const struct rd_port_run *run, uint32_t number)
{
    const struct rd_port_tensor *tensor = &run->tensors[number];
    return tensor->addend == RD_NONE && !tensor->is_score && rd_port_is_float(tensor) &&
           rd_port_is_readable(&run->tensors[tensor->original]);
}

static int list_names(struct directory *directory, const struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 1);
    directory->firsts = calloc(pass->end - pass->first + 1, sizeof(uint32_t));
    directory->next = calloc(pass->end - pass->first + 1, sizeof(uint32_t));
    if (!directory->firsts || !directory->next)
        return -ENOMEM;
    for (uint32_t b = pass->end; b-- > pass->first;) {
        if (!may_pair(&port->runs[1], b))
            continue;
        size_t known = directory->names.count;
        int name = rd_table_add(&directory->names, rd_port_tap(&port->runs[1], b)->name);
        if (name < 0)
            return name;
        directory->next[b - pass->first] = (size_t)name < known ? directory->firsts[name] : RD_NONE;
        directory->firsts[name] = b;
    }
    return 0;
}

static void free_directory(struct directory *directory)
{
    rd_table_free(&directory->names);
    free(directory->firsts);
    free(directory->next);
}

static bool has_same_place(const struct rd_port *port, uint32_t a, uint32_t b)
{
    const struct rd_tap_entry *x = rd_port_tap(&port->runs[0], a), *y = rd_port_tap(&port->runs[1], b);
    return x->kind == y->kind && x->index == y->index &&
           port->runs[0].tensors[a].occurrence == port->runs[1].tensors[b].occurrence;
}

static uint32_t namesake_in_place(const struct rd_port *port, const struct directory *directory, uint32_t a,
                                  uint32_t first)
{
    while (first != RD_NONE && !has_same_place(port, a, first))
        first = directory->next[first - rd_searched_pass(port, 1)->first];
    return first;
}

/* If a module gives two terms, their sum may be the twin. */
static int prefer_sum(struct rd_port *port, uint32_t tensors[2])
{
    for (int side = 0; side < 2 && tensors[1] != RD_NONE; side++) {
        const struct rd_port_run *run = &port->runs[side];
        uint32_t sums[] = {tensors[0], tensors[1]};
        sums[side] += 2;
        if (sums[side] >= run->tensor_count || run->tensors[sums[side]].addend != tensors[side] + 1)
            continue;
        struct rd_port_pair term = {}, sum = {};
        int rc = rd_port_make_pair(port, tensors[0], tensors[1], NULL, &term);
        if (rc == 0)
            rc = rd_port_make_pair(port, sums[0], sums[1], NULL, &sum);
        if (rc < 0)
            return rc;
        if (sum.now.rows && sum.now.row_cosine > term.now.row_cosine)
            tensors[side] = sums[side];
    }
    return 0;
}

static bool is_term(const struct rd_port *port, uint32_t a)
{
    return a + 1 < port->runs[0].tensor_count && port->runs[0].tensors[a + 1].addend == a;
}

/* An engine fuses ops, and keeps their names. */
static bool may_mean_the_same(const struct rd_port *port, uint32_t a, uint32_t b)
{
    return port->common->alignment.engine < 0 ||
           (strcmp(rd_port_tap(&port->runs[0], a)->op_type, rd_port_tap(&port->runs[1], b)->op_type) == 0 &&
            rd_port_width(&port->runs[0], a) == rd_port_width(&port->runs[1], b));
}

/* Both runs have this name, and no layout fits the two tensors. With other passes, a cache or a mask need not fit. */
static void report_unfit(struct rd_port *port, uint32_t a)
{
    const struct rd_port_tensor *tensor = &port->runs[0].tensors[a];
    if (tensor->is_asked && rd_port_is_distinctive(tensor) && (port->searched->is_plain || !rd_port_has_tokens(port)))
        rd_set_aside_kept(&port->common->ledger, RD_GROUND_NO_TWIN, port->runs[0].batch, tensor->record);
}

/* Another runtime may count its kinds and calls differently. Then the nearest tensor of that name is the twin. */
static int pair_with_namesake(struct rd_port *port, const struct directory *directory, uint32_t a, uint32_t first)
{
    const uint32_t *next = directory->next;
    uint32_t start = rd_searched_pass(port, 1)->first, same = namesake_in_place(port, directory, a, first);
    if (same == RD_NONE && is_term(port, a))
        return 0;
    struct rd_port_pair best = {}, pair;
    uint32_t tensors[] = {a, same};
    int rc = prefer_sum(port, tensors);
    if (rc == 0 && same != RD_NONE)
        rc = rd_port_make_pair(port, tensors[0], tensors[1], NULL, &best);
    bool searches = same == RD_NONE || port->common->question.options.names;
    for (uint32_t b = first, tried = 0; searches && b != RD_NONE && tried < MOST_NAMESAKES && rc == 0; tried++) {
        rc = rd_port_make_pair(port, a, b, NULL, &pair);
        bool is_alike = pair.error < RD_TWIN_ERROR;
        bool has_same_role = (rd_port_tap(&port->runs[0], a)->kind == RD_KIND_INPUT) ==
                             (rd_port_tap(&port->runs[1], b)->kind == RD_KIND_INPUT);
        if (pair.now.rows && (best.now.rows ? is_alike && pair.error < best.error / 2 : is_alike || has_same_role))
            best = pair;
        b = next[b - start];
    }
    if (rc == 0 && !best.now.rows)
        report_unfit(port, a);
    if (rc < 0 || !best.now.rows)
        return rc;
    bool is_meant = port->common->question.options.names || may_mean_the_same(port, a, best.tensors[1]);
    best.basis = is_meant ? RD_BY_NAMES : RD_BY_VALUES;
    return is_meant || best.apart < RD_TWIN_ERROR ? rd_port_add_pair(port, &best) : 0;
}

int rd_port_pair_by_names(struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    struct directory directory = {};
    int rc = list_names(&directory, port) < 0 ? rd_fail_memory(port->err) : 0;
    for (uint32_t a = pass->first; a < pass->end && rc == 0; a++) {
        char name[RD_MAX_NAME_BYTES + 1];
        bool is_mapped = rd_names_apply(&port->common->names, rd_port_tap(&port->runs[0], a)->name, name);
        bool is_wanted = is_mapped || !(port->common->question.options.flags & RD_DIFF_BY_VALUES);
        int found = is_wanted && may_pair(&port->runs[0], a) ? rd_table_find(&directory.names, name) : -ENOENT;
        if (found >= 0)
            rc = pair_with_namesake(port, &directory, a, directory.firsts[found]);
    }
    free_directory(&directory);
    return rc;
}

/* `namesakes` is by A's tensor. */
static bool names_agree(const struct rd_port *port, const uint32_t *namesakes)
{
    size_t agreeing = 0, twins = 0;
    for (const struct rd_port_pair *pair = port->pairs.items; pair < port->pairs.items + port->pairs.count; pair++) {
        uint32_t namesake = namesakes[pair->tensors[0]];
        if (pair->apart > RD_TWIN_ERROR / 2 || namesake == RD_NONE)
            continue;
        twins++;
        agreeing += port->runs[1].tensors[namesake].original == rd_pair_tensor(port, pair, 1)->original;
    }
    return (double)agreeing >= AGREEING_SHARE * (double)twins;
}

/* Mark the tensors that have their namesake as their twin already, and drop their other pairs if the names agree. */
static void keep_namesakes(struct rd_port *port, uint32_t *namesakes, bool do_agree)
{
    for (struct rd_port_pair *pair = port->pairs.items; pair < port->pairs.items + port->pairs.count; pair++) {
        uint32_t namesake = namesakes[pair->tensors[0]];
        if (namesake == RD_NONE)
            continue;
        bool is_namesake = port->runs[1].tensors[namesake].original == rd_pair_tensor(port, pair, 1)->original;
        pair->is_dropped = do_agree && !is_namesake && pair->basis != RD_BY_NAMES;
        if (do_agree && is_namesake) {
            pair->basis = RD_BY_NAMES;
            pair->usual_twin = RD_NONE;
        }
    }
    for (const struct rd_port_pair *pair = port->pairs.items; pair < port->pairs.items + port->pairs.count; pair++)
        if (!pair->is_dropped)
            namesakes[pair->tensors[0]] = RD_NONE;
}

/* Two runs may number their tensors alike by chance. Then a name counts only where neither tensor has another twin. */
static int pair_rest(struct rd_port *port, uint32_t *namesakes, const bool *is_taken)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    bool do_agree = names_agree(port, namesakes);
    keep_namesakes(port, namesakes, do_agree);
    int rc = 0;
    for (uint32_t a = pass->first; a < pass->end && rc == 0; a++) {
        uint32_t b = namesakes[a];
        if (b == RD_NONE || (!do_agree && is_taken[port->runs[1].tensors[b].original]))
            continue;
        if (port->runs[0].tensors[a].original != a && port->runs[1].tensors[b].original != b)
            continue;
        struct rd_port_pair pair;
        rc = rd_port_make_pair(port, a, b, NULL, &pair);
        pair.basis = do_agree ? RD_BY_NAMES : RD_BY_ORDER;
        if (rc == 0 && pair.now.rows)
            rc = rd_port_add_pair(port, &pair);
        else if (rc == 0)
            report_unfit(port, a);
    }
    rd_port_tidy_pairs(port);
    return rc;
}

int rd_port_pair_namesakes(struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    struct directory directory = {};
    uint32_t *namesakes = calloc(pass->end + 1, sizeof(*namesakes));
    bool *is_taken = rd_port_list_paired(port, 1);
    int rc = namesakes && is_taken && list_names(&directory, port) == 0 ? 0 : rd_fail_memory(port->err);
    for (uint32_t a = pass->end; a-- > pass->first && rc == 0;) {
        int found = may_pair(&port->runs[0], a) ? rd_table_find(&directory.names, rd_port_tap(&port->runs[0], a)->name)
                                                : -ENOENT;
        uint32_t tensors[] = {a, found < 0 ? RD_NONE : namesake_in_place(port, &directory, a, directory.firsts[found])};
        bool lacks_type = port->common->alignment.engine >= 0 && !*rd_port_tap(&port->runs[0], a)->op_type;
        if (tensors[1] != RD_NONE && (lacks_type || !may_mean_the_same(port, a, tensors[1])))
            tensors[1] = RD_NONE;
        rc = prefer_sum(port, tensors);
        namesakes[a] = RD_NONE;
        namesakes[tensors[0]] = tensors[1];
    }
    if (rc == 0)
        rc = pair_rest(port, namesakes, is_taken);
    free_directory(&directory);
    free(namesakes);
    free(is_taken);
    return rc;
}
