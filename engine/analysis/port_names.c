/* Pairing by names, with or without a name map. The layouts are still found by value. */
#include <stdlib.h>

#include "analysis/diff.h"
#include "analysis/port.h"

#define MOST_NAMESAKES 256

/* B's tensors, chained by name. */
struct directory {
    struct rd_table names;
    uint32_t *firsts; /* By name. */
    uint32_t *next;   /* By place in the pass. */
};

static bool may_pair(const struct rd_port_run *run, uint32_t number)
{
    const struct rd_port_tensor *tensor = &run->tensors[number];
    return rd_port_is_float(tensor) && rd_port_is_readable(&run->tensors[tensor->original]);
}

static int list_names(struct directory *directory, const struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 1);
    directory->firsts = calloc(pass->end - pass->first, sizeof(uint32_t));
    directory->next = calloc(pass->end - pass->first, sizeof(uint32_t));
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

static bool has_same_place(const struct rd_port *port, uint32_t a, uint32_t b)
{
    const struct rd_tap_entry *x = rd_port_tap(&port->runs[0], a), *y = rd_port_tap(&port->runs[1], b);
    return x->kind == y->kind && x->index == y->index &&
           port->runs[0].tensors[a].occurrence == port->runs[1].tensors[b].occurrence;
}

/* Another runtime may count its kinds and calls differently. Then the nearest tensor of that name is the twin. */
static int pair_with_namesake(struct rd_port *port, const struct directory *directory, uint32_t a, uint32_t first)
{
    const uint32_t *next = directory->next;
    uint32_t start = rd_searched_pass(port, 1)->first, same = first;
    while (same != RD_NONE && !has_same_place(port, a, same))
        same = next[same - start];
    struct rd_port_pair best = {0}, pair;
    int rc = same == RD_NONE ? 0 : rd_port_make_pair(port, a, same, NULL, &best);
    bool searches = same == RD_NONE || port->names;
    for (uint32_t b = first, tried = 0; searches && b != RD_NONE && tried < MOST_NAMESAKES && rc == 0; tried++) {
        rc = rd_port_make_pair(port, a, b, NULL, &pair);
        bool is_alike = pair.now.error < RD_TWIN_ERROR;
        bool has_same_role = (rd_port_tap(&port->runs[0], a)->kind == RD_KIND_INPUT) ==
                             (rd_port_tap(&port->runs[1], b)->kind == RD_KIND_INPUT);
        if (pair.now.rows &&
            (best.now.rows ? is_alike && pair.now.error < best.now.error / 2 : is_alike || has_same_role))
            best = pair;
        b = next[b - start];
    }
    best.basis = RD_BY_NAMES;
    return rc < 0 || !best.now.rows ? rc : rd_port_add_pair(port, &best);
}

int rd_port_pair_by_names(struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    struct directory directory = {0};
    json_t *used = json_object();
    int rc = list_names(&directory, port) < 0 ? rd_fail_memory(port->err) : 0;
    for (uint32_t a = pass->first; a < pass->end && rc == 0; a++) {
        char name[RD_MAX_NAME_BYTES + 1];
        json_object_clear(used);
        rd_names_apply(port->names, used, rd_port_tap(&port->runs[0], a)->name, name);
        bool is_wanted = json_object_size(used) || !(port->options.flags & RD_DIFF_BY_VALUES);
        int found = is_wanted && may_pair(&port->runs[0], a) ? rd_table_find(&directory.names, name) : -ENOENT;
        if (found >= 0)
            rc = pair_with_namesake(port, &directory, a, directory.firsts[found]);
    }
    json_decref(used);
    rd_table_free(&directory.names);
    free(directory.firsts);
    free(directory.next);
    return rc;
}
